"""Made-up recordings of a machine that hums at a pitch for each state."""

import numpy as np

PITCHES_HZ = {"idle": 3, "busy": 9, "worn": 17}


def recording(path, seed=0, rows=320, labels=tuple(PITCHES_HZ), group=None):
    """Write `rows` readings at 50 Hz for each label."""
    random = np.random.default_rng(seed)
    lines = ["time,acc_x,acc_y,acc_z,label" + ",group" * (group is not None)]
    for at, label in enumerate(np.repeat(labels, rows)):
        hum = 0.2 * np.sin(2 * np.pi * PITCHES_HZ.get(label, 0) * at / 50 + seed)
        x, y, z = np.array([hum, 0, 1]) + random.normal(0, 0.02, 3)
        lines.append(f"{at / 50:.2f},{x:.4f},{y:.4f},{z:.4f},{label}" + f",{group}" * (group is not None))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")
    return path
