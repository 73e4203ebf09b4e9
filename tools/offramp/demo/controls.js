// The demo's controls. They change the simulated battery and link, and the gateway finds out as it would in the field.

const bar = document.createElement("aside");
bar.innerHTML = `
  <b>Demo</b>
  <label>Battery <input type="range" min="0" max="100" step="5"></label>
  <button name="battery"></button>
  <button name="link"></button>`;
const [slider, battery, link] = bar.querySelectorAll("input, button");
const FLAT = 10;

let controls = await (await fetch("demo")).json();

function show() {
  slider.value = controls.battery;
  battery.textContent = controls.battery > FLAT ? "Drain the battery" : "Charge the battery";
  link.textContent = controls.link ? "Cut the link" : "Mend the link";
  battery.classList.toggle("on", controls.battery <= FLAT);
  link.classList.toggle("on", !controls.link);
}

function change(fields) {
  controls = { ...controls, ...fields };
  show();
  fetch("demo", { method: "PUT", body: JSON.stringify(controls) }).catch(() => {});
}

slider.addEventListener("change", () => change({ battery: Number(slider.value) }));
battery.addEventListener("click", () => change({ battery: controls.battery > FLAT ? FLAT : 100 }));
link.addEventListener("click", () => change({ link: !controls.link }));
show();
document.body.append(bar);
