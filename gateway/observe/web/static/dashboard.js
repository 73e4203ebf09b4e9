// Asks the gateway for its state once a second, and draws it.

import { h, patch } from "./draw.js";
import { events, recent, sources } from "./samples.js";
import { capital, count, milliseconds, percent, plural, short, size, span, sum } from "./words.js";

const POLL_MS = 1000;
const PATIENCE_MS = 8000;
const RATE_OVER_S = 10;
const RATE_SAMPLES = 5;
const HISTORY_S = 120;
const FEWEST_AUDITS = 20; // with fewer, a percentage would look far surer than it is

// The gateway as a whole.

// Each alarm, and each source in trouble that has no alarm of its own.
function problems({ status, pipelines }) {
  const troubled = Object.values(pipelines).flatMap((view) => view.sources).filter((each) => each.problem);
  const own = troubled.map(({ name, problem }) => [name, problem]);
  const covered = new Set(troubled.map(({ name }) => `camera ${name}`));
  return [...Object.entries(status.alarms).filter(([name]) => !covered.has(name)).map(([name, problem]) => [capital(name), problem]), ...own];
}

function header(state, lost) {
  const { status, uptime_s } = state;
  const found = problems(state).length;
  const [tone, words] = lost ? ["bad", "No answer"] : found ? ["warn", plural(found, "problem")] : ["good", "Working"];
  const facts = [`Offramp ${status.version}`, `up ${span(uptime_s)}`];
  if (status.config_version) facts.push(`config ${status.config_version}`);
  if (status.trial) facts.push(`recording, ${size(status.trial.bytes)}`);
  return h("header",
    h("img", { src: "icon.svg", alt: "" }),
    h("div", h("h1", status.id), h("p", facts.join(" · "))),
    h("span.pill", { class: tone, role: "status" }, words));
}

function alarms(rows) {
  return h("ul.alarms", rows.map(([name, problem]) => h("li", h("b", `${name}:`), " ", problem)));
}

function tile(name, value, remark, { share, tone = "" } = {}) {
  return h("div.card.tile", { class: tone, "data-tile": name },
    h("h3", name), h("b", value), h("small", remark),
    share !== undefined && h("div.meter", h("i", { css: `width:${percent(Math.min(share, 1), 1)}` })));
}

function vitals({ status }) {
  const { battery, heat, link, budget } = status;
  const speed = [link.round_trip_ms != null && `${milliseconds(link.round_trip_ms)} round trip`, link.wifi_dbm && `${link.wifi_dbm} dBm`];
  const power = [battery && (battery.plugged ? "plugged in" : "on battery"), heat && `${heat.celsius} °C`].filter(Boolean);
  const sent = sum(Object.values(status.pipelines).map((each) => each.sent_bytes + (each.audits?.sent_bytes ?? 0)));
  return h("section.vitals",
    battery
      ? tile("Battery", `${battery.percent}%`, power.join(" · "), {
          share: battery.percent / 100,
          tone: battery.plugged || battery.percent > 40 ? "good" : battery.percent > 20 ? "warn" : "bad",
        })
      : tile("Battery", "None", power.join("") || "no reading"),
    tile("Link", link.quality === "dead" ? "Down" : capital(link.quality), link.why || speed.filter(Boolean).join(" · ") || "nothing sent lately", {
      tone: { poor: "warn", dead: "bad" }[link.quality] ?? "",
    }),
    budget
      ? tile("Budget", size(budget.spent_bytes),
          `of ${size(budget.bytes)} · ${budget.rationing ? "rationing" : `${span(budget.renews_in_h * 3600)} to go`}`,
          { share: budget.spent_bytes / budget.bytes, tone: budget.rationing ? "warn" : "" })
      : tile("Sent", size(sent), "no budget is set"),
    tile("Outbox", count(status.outbox), status.outbox ? `${size(status.outbox_bytes)} waiting for the cloud` : "nothing is waiting"));
}

// One pipeline.

function ladder(view) {
  const locals = view.ladder.filter((rung) => !rung.cloud).length;
  const rows = view.ladder.map((rung, at) => [rung.name, rung.samples, rung.cloud ? `cloud${Math.min(at - locals, 1)}` : `exit${Math.min(at, 2)}`]);
  if (view.kept_local) rows.push(["Unsure, kept local", view.kept_local, "kept"]);
  if (view.waiting) rows.push(["Waiting", view.waiting, "waiting"]);
  const whole = view.window || 1;
  let before = 0;
  return h("div.ladder",
    h("h3", "Where samples are decided", h("small", view.window ? `the last ${view.window}` : "none has come yet")),
    rows.map(([name, samples, tone]) => {
      const css = `margin-left:${percent(before / whole, 1)};width:${percent(samples / whole, 1)}`;
      before += samples;
      return h("div.rung", { class: tone }, h("span", name), h("div", h("i", { css })), h("b", percent(samples / whole)));
    }));
}

// Over ten seconds, or as far back as it takes to find a few samples. It is 0 once they have stopped coming.
function perSecond(seconds) {
  const counts = seconds.map(([samples]) => samples).reverse();
  let [over, samples] = [0, 0];
  while (over < counts.length && (over < RATE_OVER_S || samples < RATE_SAMPLES)) samples += counts[over++];
  const idle = counts.findIndex(Boolean);
  return idle < 0 || idle >= Math.max(RATE_OVER_S, over - idle) ? 0 : samples / over;
}

function rate(view) {
  const each = perSecond(view.seconds);
  const top = 1.1 * Math.max(1, ...view.seconds.map(([samples]) => samples));
  const step = HISTORY_S / Math.max(view.seconds.length - 1, 20);
  const start = HISTORY_S - step * (view.seconds.length - 1);
  const line = (column) => view.seconds.map((second, at) => `${(start + at * step).toFixed(1)},${(40 - (40 * second[column]) / top).toFixed(1)}`).join(" ");
  const area = (column, tone) => [
    h("path.area", { class: tone, d: `M${start},40 ${line(column)} ${HISTORY_S},40z` }),
    h("path.line", { class: tone, d: `M${line(column)}` }),
  ];
  return h("div.rate",
    h("h3", "Rate", h("small", h("i.dot.exit0"), "samples ", view.cloud_model && [h("i.dot.cloud0"), "offloaded"])),
    h("p", h("b", short(each && each < 1 ? 60 * each : each)), each && each < 1 ? " a minute" : " a second"),
    h("svg", { viewBox: `0 0 ${HISTORY_S} 40`, preserveAspectRatio: "none", role: "img", "aria-label": "The rate over the last two minutes" },
      view.seconds.length > 1 && [area(0, "exit0"), view.cloud_model && area(1, "cloud0")]));
}

function asked({ asked: steps }) {
  const share = (some) => sum(some.map(([, unsure]) => unsure)) / (sum(some.map(([samples]) => samples)) || 1);
  // A step that has only just begun would make the line jump.
  const whole = steps.length > 1 && steps.at(-1)[0] < steps[0][0] / 2 ? steps.slice(0, -1) : steps;
  const part = Math.ceil(whole.length / 4);
  const line = whole.map((step, at) => `${(100 * at) / (whole.length - 1)},${(39 - 38 * share([step])).toFixed(1)}`).join(" ");
  const samples = sum(steps.map(([samples]) => samples));
  return h("div.rate.asked",
    h("h3", "Asks the cloud about", h("small", samples ? `over ${plural(samples, "sample")}` : "")),
    h("p", h("b", samples ? percent(share(whole.slice(-part))) : "–"), whole.length > 1 && ` lately, ${percent(share(whole.slice(0, part)))} at first`),
    h("svg", { viewBox: "0 0 100 40", preserveAspectRatio: "none", role: "img", "aria-label": "The share of samples that the gateway is unsure of, since it started" },
      whole.length > 1 && [h("path.area.cloud0", { d: `M0,40 ${line} 100,40z` }), h("path.line.cloud0", { d: `M${line}` })]));
}

function agreement({ count: audits, agreed, agreement, low, high }, share) {
  const name = "Cloud agrees with sure answers";
  if (!audits) return figure(name, "–", share ? "none has been checked yet" : "audits are off");
  if (audits < FEWEST_AUDITS) return figure(name, `${agreed} of ${audits}`, "too few checked for a percentage");
  return figure(name, percent(agreement, 1), `${percent(low)} to ${percent(high)}, of ${count(audits)} checked`);
}

function figure(name, value, remark) {
  return h("div", { "data-figure": name }, h("h3", name), h("b", value), h("small", remark));
}

function figures(status, view) {
  const latency = (name, ms, none) => (ms ? figure(name, milliseconds(ms.p50), `95% within ${milliseconds(ms.p95)}`) : figure(name, "–", none));
  const lost = [status.errors && `${count(status.errors)} refused`, status.shed && `${count(status.shed)} shed`].filter(Boolean);
  return h("div.figures",
    figure("Samples", count(status.samples), lost.join(", ") || "none refused or shed"),
    latency("Local answer", view.local_ms, "none yet"),
    view.cloud_model && [
      latency("Cloud answer", view.cloud_ms, "none lately"),
      figure("Sent", size(status.sent_bytes), `${size(status.sent_bytes / (status.samples || 1))} for each sample`),
      agreement(status.audits, view.audit),
    ],
    status.drift && figure("Drift", Object.keys(status.drift).filter((kind) => status.drift[kind]).join(", ") || "None", "since calibration"),
    status.learning && figure("Learning", status.learning.adopted ? `${count(status.learning.classes)} classes` : "–", status.learning.adopted ? "learnt from the cloud" : "too few cloud answers yet"),
    status.sensors && figure("Sensors", count(status.sensors.devices), `${count(status.sensors.silent_count)} silent`));
}

function pipeline(name, status, view) {
  const usual = ["normal", "fixed", "accurate"].includes(status.plan);
  return h("section.card.pipeline", { key: `pipeline ${name}`, "data-pipeline": name },
    h("div.title",
      h("div", h("h2", name), h("p", status.model, view.cloud_model ? `, then ${view.cloud_model} in the cloud` : ", never offloads")),
      h("div.plan",
        h("span.pill", { class: status.floor_holds ? (usual ? "plain" : "warn") : "bad" }, `${capital(status.plan)} plan`),
        h("p", capital(status.why), !status.floor_holds && "; accuracy is below the floor"))),
    sources(name, view),
    events(name, view),
    h("div.live", ladder(view), view.cloud_model && asked(view), rate(view)),
    figures(status, view),
    recent(view));
}

// Tables.

function table(name, remark, columns, rows) {
  return h("section.card.list", { key: name, "data-list": name },
    h("h2", name, h("small", remark)),
    h("table",
      h("thead", h("tr", columns.map((column) => h("th", column)))),
      h("tbody", rows.map((row) => h("tr", row.map((cell) => h("td", cell)))))));
}

function devices({ devices, status }) {
  const rows = devices.map((each) => [
    each.label === "unknown" ? `Unknown, perhaps ${each.best_guess}` : each.label,
    percent(each.confidence), each.device, each.ip, plural(each.flows, "flow"),
  ]);
  const remark = status.devices > rows.length ? `the latest ${rows.length} of ${count(status.devices)}` : count(rows.length);
  return rows.length > 0 && table("Devices", remark, ["Type", "Confidence", "Device", "Address", "Seen"], rows);
}

function page(state, lost) {
  if (!state) {
    const title = h("header", h("img", { src: "icon.svg", alt: "" }), h("div", h("h1", "Offramp")), h("span.pill.bad", { role: "status" }, "No answer"));
    return [title, alarms([["Gateway", "it does not answer. Check that it is running; this page keeps trying."]])];
  }
  const pipelines = Object.entries(state.pipelines).map(([name, view]) => pipeline(name, state.status.pipelines[name], view));
  const empty = !pipelines.length && h("p.card", "This gateway has no pipelines, so nothing is classified.");
  const rows = lost ? [["Gateway", "it does not answer, so this is the last that it said."]] : problems(state);
  return [header(state, lost), alarms(rows), vitals(state), pipelines, empty, devices(state)];
}

const root = document.getElementById("dashboard");
let state;
for (;;) {
  if (!document.hidden) {
    // A page that was opened with a password in its address may not fetch relative to that address.
    const fresh = await fetch(new URL("state", location.origin + location.pathname), { signal: AbortSignal.timeout(PATIENCE_MS) })
      .then((response) => response.ok && response.json())
      .catch(() => null);
    state = fresh || state;
    root.classList.toggle("lost", !fresh);
    if (state) document.title = `${state.status.id} · Offramp`;
    patch(root, h("main", page(state, !fresh)).children);
  }
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
