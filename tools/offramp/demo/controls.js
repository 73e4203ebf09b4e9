// The demo's controls and scores. The controls change the simulated battery and link, and the gateway finds out as it
// would in the field.

import { h, patch } from "./draw.js";
import { capital, percent } from "./words.js";

const FLAT = 10;

const bar = document.createElement("aside");
bar.innerHTML = `
  <b>Demo</b>
  <label>Battery <input type="range" min="0" max="100" step="5"></label>
  <button name="battery"></button>
  <button name="link"></button>`;
const [slider, battery, link] = bar.querySelectorAll("input, button");
const scoreboard = Object.assign(document.createElement("section"), { className: "scores" });
let controls;

function showControls() {
  if (!slider.matches(":active")) slider.value = controls.battery;
  battery.textContent = controls.battery > FLAT ? "Drain the battery" : "Charge the battery";
  link.textContent = controls.link ? "Cut the link" : "Mend the link";
  battery.classList.toggle("on", controls.battery <= FLAT);
  link.classList.toggle("on", !controls.link);
}

function showScores(scores) {
  patch(scoreboard, Object.entries(scores).map(([name, [accuracy, offloaded]]) =>
    h("div.card.tile", { "data-score": name },
      h("h3", `${capital(name)}: accuracy`), h("b", percent(accuracy, 1)), h("small", `${percent(offloaded)} sent to the cloud`))));
}

function end() {
  news.close();
  document.body.classList.add("ended");
  bar.textContent = "The demo has ended. Its summary is in the terminal.";
}

function change(fields) {
  fetch("demo", { method: "PUT", headers: { "Content-Type": "application/json" }, body: JSON.stringify(fields) }).catch(() => {});
}

const news = new EventSource("demo");
news.addEventListener("error", end);
news.addEventListener("message", ({ data }) => {
  const { scores, ended, ...rest } = JSON.parse(data);
  controls = rest.controls;
  showControls();
  showScores(scores);
  if (!bar.isConnected) document.body.prepend(scoreboard, bar);
  if (ended) end();
});
slider.addEventListener("change", () => change({ battery: Number(slider.value) }));
battery.addEventListener("click", () => change({ battery: controls.battery > FLAT ? FLAT : 100 }));
link.addEventListener("click", () => change({ link: !controls.link }));
