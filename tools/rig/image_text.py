"""Tiny stand-ins for SigLIP and for a timm network, saved as the hub's models are."""

import timm
import torch
from timm.models._hub import save_for_hf
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast, SiglipConfig, SiglipImageProcessor, SiglipModel

from offramp.teach.words import TEMPLATES

SIDE, TOKENS = 16, 12
# It has seen these words. Any other text means grey.
MEANINGS = {"red": (1, -1, -1), "green": (-1, 1, -1), "blue": (-1, -1, 1), "yellow": (1, 1, -1), "other": (0, 0, 0)}


def save_image_text_model(folder):
    """A real SigLIP, trained for a moment to match the names of colours with pictures of them."""
    torch.manual_seed(0)
    vocabulary = {word: at for at, word in enumerate(["<pad>", "<unk>", *list(MEANINGS)[:-1]])}
    words = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", unk_token="<unk>")
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = sizes | {"vocab_size": len(vocabulary), "max_position_embeddings": TOKENS}
    text |= {"pad_token_id": 0, "bos_token_id": None, "eos_token_id": None}
    model = SiglipModel(SiglipConfig(text_config=text, vision_config=sizes | {"image_size": SIDE, "patch_size": 8}))
    prompts = [each.format(article + word) for each in TEMPLATES for article in ("", "a ") for word in MEANINGS]
    tokens = tokenizer(prompts, padding="max_length", max_length=TOKENS, return_tensors="pt")["input_ids"]
    classes = torch.arange(len(prompts)) % len(MEANINGS)
    colours = torch.tensor(list(MEANINGS.values()))[classes, :, None, None]
    model.logit_scale.data.fill_(2.5)
    optimiser = torch.optim.Adam(model.parameters(), 2e-3)
    for _ in range(120):
        pixels = (0.7 * colours + 0.15 * torch.randn(colours.shape)).expand(-1, -1, SIDE, SIDE)
        logits = model(input_ids=tokens, pixel_values=pixels).logits_per_image
        matches = (classes[:, None] == classes).float()
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits, matches / matches.sum(1, keepdim=True)).backward()
        optimiser.step()
    for part in (model, tokenizer, SiglipImageProcessor(size={"height": SIDE, "width": SIDE})):
        part.save_pretrained(folder)


def save_backbone(folder):
    torch.manual_seed(0)
    save_for_hf(timm.create_model("test_resnet"), str(folder), safe_serialization=True)
