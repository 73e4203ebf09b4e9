// Asks the gateway for its state once a second, and draws it. Strings only ever become text nodes.

const POLL_MS = 1000;
const PATIENCE_MS = 8000;
const RATE_OVER_S = 10;
const HISTORY_S = 120;
const SVG_TAGS = new Set(["svg", "path"]);
const REASONS = {
  offload_off: "offloading is off",
  budget: "over budget",
  link: "the link is poor",
  outbox_full: "the outbox is full",
};

// Drawing: `h` describes an element, and `patch` changes only what differs, so pictures and selections stay.

class Described {}

function h(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  if (attributes?.constructor !== Object) [attributes, children] = [{}, [attributes, ...children]];
  const parts = children.flat(Infinity).filter((child) => child || child === 0);
  const all = { ...attributes, class: [...classes, attributes.class].filter(Boolean).join(" ") };
  return Object.assign(new Described(), { tag, attributes: all, children: parts });
}

function patch(parent, children) {
  const keyed = new Map([...parent.childNodes].filter((node) => node.key).map((node) => [node.key, node]));
  children.forEach((child, at) => {
    const here = parent.childNodes[at];
    const key = child.attributes?.key;
    let node = key ? keyed.get(key) : !here?.key && here?.localName === child.tag && here;
    node ||= create(child.tag);
    if (node !== here) parent.insertBefore(node, here ?? null);
    if (child.tag) update(node, child);
    else if (node.data !== String(child)) node.data = child;
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

function create(tag) {
  if (!tag) return document.createTextNode("");
  return SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
}

function update(node, { attributes: { key, css = "", ...attributes }, children }) {
  node.key = key;
  for (const name of node.getAttributeNames()) if (!(name in attributes) && name !== "style") node.removeAttribute(name);
  for (const [name, value] of Object.entries(attributes)) {
    if (node.getAttribute(name) !== String(value)) node.setAttribute(name, value);
  }
  if ((node.css ?? "") !== css) node.style.cssText = node.css = css;
  patch(node, children);
}

// Figures, in words.

const count = (number) => number.toLocaleString("en");
const short = (number) => count(Number(number.toPrecision(number >= 100 ? 3 : 2)));
const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const plural = (number, thing) => `${count(number)} ${thing}${number === 1 ? "" : "s"}`;
const capital = (text) => text[0].toUpperCase() + text.slice(1);
const milliseconds = (ms) => (ms < 1000 ? `${short(ms)} ms` : `${short(ms / 1000)} s`);

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${short(bytes / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function span(seconds) {
  if (seconds < 90) return `${Math.round(seconds)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

// The gateway as a whole.

function header({ status, uptime_s }, lost) {
  const alarms = Object.keys(status.alarms).length;
  const [tone, words] = lost ? ["bad", "No answer"] : alarms ? ["warn", plural(alarms, "alarm")] : ["good", "Working"];
  const facts = [`Offramp ${status.version}`, `up ${span(uptime_s)}`];
  if (status.config_version) facts.push(`config ${status.config_version}`);
  if (status.trial) facts.push(`recording, ${size(status.trial.bytes)}`);
  return h("header",
    h("img", { src: "icon.svg", alt: "" }),
    h("div", h("h1", status.id), h("p", facts.join(" · "))),
    h("span.pill", { class: tone, role: "status" }, words));
}

function alarms({ status }, lost) {
  const rows = lost ? [["gateway", "it does not answer, so this is the last that it said"]] : Object.entries(status.alarms);
  return h("ul.alarms", rows.map(([name, problem]) => h("li", h("b", capital(name)), " ", problem)));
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
    tile("Link", link.quality === "dead" ? "Down" : capital(link.quality), link.why || speed.filter(Boolean).join(" · ") || "nothing measured yet", {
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
    h("h3", "Where samples leave", h("small", view.window ? `the last ${view.window}` : "none has come yet")),
    rows.map(([name, samples, tone]) => {
      const css = `margin-left:${percent(before / whole, 1)};width:${percent(samples / whole, 1)}`;
      before += samples;
      return h("div.rung", { class: tone }, h("span", name), h("div", h("i", { css })), h("b", percent(samples / whole)));
    }));
}

function rate(view) {
  const last = view.seconds.slice(-RATE_OVER_S);
  const seconds = sum(last.map(([samples]) => samples)) >= 5 ? last : view.seconds;
  const each = sum(seconds.map(([samples]) => samples)) / (seconds.length || 1);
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
    h("p", h("b", short(each < 1 ? 60 * each : each)), each < 1 ? " a minute" : " a second"),
    h("svg", { viewBox: `0 0 ${HISTORY_S} 40`, preserveAspectRatio: "none", role: "img", "aria-label": "The rate over the last two minutes" },
      view.seconds.length > 1 && [area(0, "exit0"), view.cloud_model && area(1, "cloud0")]));
}

function figure(name, value, remark) {
  return h("div", { "data-figure": name }, h("h3", name), h("b", value), h("small", remark));
}

function figures(status, view) {
  const latency = (name, ms, none) => (ms ? figure(name, milliseconds(ms.p50), `95% within ${milliseconds(ms.p95)}`) : figure(name, "–", none));
  const audits = status.audits;
  const lost = [status.errors && `${count(status.errors)} refused`, status.shed && `${count(status.shed)} shed`].filter(Boolean);
  return h("div.figures",
    figure("Samples", count(status.samples), lost.join(", ") || "none refused or shed"),
    latency("Local answer", view.local_ms, "none yet"),
    view.cloud_model && [
      latency("Cloud answer", view.cloud_ms, "none of late"),
      figure("Sent", size(status.sent_bytes), `${size(status.sent_bytes / (status.samples || 1))} for each sample`),
      audits.count
        ? figure("Agreement", percent(audits.agreement, 1), `${percent(audits.low)} to ${percent(audits.high)}, ${plural(audits.count, "audit")}`)
        : figure("Agreement", "–", view.audit ? "no audit yet" : "audits are off"),
    ],
    status.drift && figure("Drift", Object.keys(status.drift).filter((kind) => status.drift[kind]).join(", ") || "None", "since calibration"),
    status.learning && figure("Site", status.learning.adopted ? `${count(status.learning.classes)} classes` : "–", status.learning.adopted ? "learnt" : "still learning"),
    status.sensors && figure("Sensors", count(status.sensors.devices), `${count(status.sensors.silent_count)} silent`));
}

function answer(tone, who, label, remark) {
  return h("p.answer", { class: tone, title: `${who}: ${label}` }, h("i.dot"), h("span", label), h("small", remark));
}

function sample({ number, picture, age_s, local, closing, audit_label }) {
  const cloud = closing?.decided_by === "cloud" && closing;
  const reason = (closing ?? local).reason;
  const overruled = (cloud?.label ?? audit_label ?? local.label) !== local.label;
  const source = local.device ?? local.topic;
  return h("li.sample", { key: number, class: overruled && "overruled" },
    picture && h("div.picture", h("img", { src: `thumbnail/${number}`, alt: "" })),
    answer(`local exit${Math.min(local.exit - 1, 2)}`, `Exit ${local.exit}`, local.label, percent(local.confidence)),
    cloud ? answer("cloud0", "Cloud", cloud.label, percent(cloud.confidence))
      : audit_label != null ? answer("cloud1", "Audit", audit_label, "audit")
      : h("p.answer.remark", reason ? REASONS[reason] ?? reason.replaceAll("_", " ") : local.final ? `left at exit ${local.exit}` : "asking the cloud…"),
    h("p.source", { title: `${source}\n${local.id}` }, h("span", source), h("small", age_s ? span(age_s) : "now")));
}

function pipeline(name, status, view) {
  const usual = ["normal", "fixed", "accurate"].includes(status.plan);
  return h("section.card.pipeline", { key: `pipeline ${name}`, "data-pipeline": name },
    h("div.title",
      h("div", h("h2", name), h("p", status.model, view.cloud_model ? `, then ${view.cloud_model} in the cloud` : ", never offloads")),
      h("div.plan",
        h("span.pill", { class: status.floor_holds ? (usual ? "plain" : "warn") : "bad" }, `${capital(status.plan)} plan`),
        h("p", capital(status.why), !status.floor_holds && "; accuracy is below the floor"))),
    h("div.live", ladder(view), rate(view)),
    figures(status, view),
    view.recent.length > 0 && h("div.recent", { class: view.kind }, h("h3", "Recent samples", view.cloud_model && h("small", "the gateway's answer, then the cloud's")), h("ul", view.recent.map(sample))));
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

function errors({ errors }) {
  const rows = errors.map((each) => [each.error, each.topic, each.pipeline, `${span(each.age_s)} ago`]);
  return rows.length > 0 && table("Recent errors", "", ["Error", "Topic", "Pipeline", "When"], rows);
}

function draw(state, lost) {
  const pipelines = Object.entries(state.pipelines).map(([name, view]) => pipeline(name, state.status.pipelines[name], view));
  const empty = !pipelines.length && h("p.card", "This gateway has no pipelines, so nothing is classified.");
  const root = document.getElementById("dashboard");
  root.classList.toggle("lost", lost);
  document.title = `${state.status.id} · Offramp`;
  patch(root, h("main", header(state, lost), alarms(state, lost), vitals(state), pipelines, empty, devices(state), errors(state)).children);
}

let state;
for (;;) {
  if (!document.hidden) {
    // A page that was opened with a password in its address may not fetch relative to that address.
    const fresh = await fetch(new URL("state", location.origin + location.pathname), { signal: AbortSignal.timeout(PATIENCE_MS) })
      .then((response) => response.ok && response.json())
      .catch(() => null);
    if ((state = fresh || state)) draw(state, !fresh);
  }
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
