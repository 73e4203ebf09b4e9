// The server renders every page. This keeps the page fresh, shows times in the reader's zone, and sends labels.

const REFRESH_MS = 5000;
const trouble = document.getElementById("trouble");

function showLocalTimes(root) {
  const format = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
  for (const time of root.querySelectorAll("time")) time.textContent = new Date(time.dateTime).toLocaleString([], format);
}

async function request(address, options) {
  const url = new URL(address, location.href);
  url.username = url.password = ""; // fetch refuses an address with a login in it
  const response = await fetch(url, { ...options, signal: AbortSignal.timeout(15000) }).catch(() => {
    throw new Error("The hub does not answer, so this page may be out of date.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

// Replaces the page's content. An unchanged picture is kept, so that it is not downloaded again.
async function show(query) {
  const page = new DOMParser().parseFromString(await (await request(location.pathname + query)).text(), "text/html");
  const fresh = page.getElementById("content"), shown = document.getElementById("content");
  showLocalTimes(fresh);
  if (query !== location.search) history.replaceState(null, "", location.pathname + query);
  if (fresh.isEqualNode(shown)) return;
  const loaded = new Map([...shown.querySelectorAll("img")].map((image) => [image.outerHTML, image]));
  for (const image of fresh.querySelectorAll("img")) {
    if (loaded.has(image.outerHTML)) image.replaceWith(loaded.get(image.outerHTML));
  }
  shown.replaceWith(fresh);
}

// One thing at a time, so that a double tap cannot label a sample that was never seen.
async function attempt(work) {
  if (document.body.ariaBusy === "true") return;
  document.body.ariaBusy = "true";
  try {
    await work();
    trouble.hidden = true;
  } catch (error) {
    trouble.textContent = error.message;
    trouble.hidden = false;
  } finally {
    document.body.ariaBusy = "false";
  }
}

function label(element, text) {
  const number = element.closest("[data-sample]").dataset.sample;
  const query = new URLSearchParams(location.search);
  if (text === null) query.set("sample", number); // an undone sample is shown again
  else query.delete("sample");
  attempt(async () => {
    const headers = { "Content-Type": "application/json" };
    await request(`sample/${number}`, { method: "POST", headers, body: JSON.stringify({ label: text }) });
    await show(`?${query}`);
    await document.querySelector(".judging img")?.decode().catch(() => {});
  });
}

document.addEventListener("click", ({ target, detail }) => {
  const button = target.closest("[data-label], [data-undo]");
  if (button && detail < 2) label(button, button.dataset.label ?? null);
});

document.addEventListener("submit", (event) => {
  const fields = event.target.elements;
  if (fields.zone) fields.zone.value = -new Date(fields.from.value || fields.to.value || Date.now()).getTimezoneOffset();
  if (event.target.id !== "other") return;
  event.preventDefault();
  label(event.target, fields.label.value);
});

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.closest(event.key === "Enter" ? "input, a, button" : "input");
  if (isTyping || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key.toLowerCase() === event.key.toLowerCase())?.click();
});

showLocalTimes(document);
// The review page changes only when its reader acts, or while it has nothing to show.
setInterval(() => {
  if (!document.hidden && !document.querySelector(".judging") && getSelection().isCollapsed) attempt(() => show(location.search));
}, REFRESH_MS);
