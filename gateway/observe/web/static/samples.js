// The parts that show what was seen: a card for each camera or source, the events, and the recent samples.

import { h } from "./draw.js";
import { ago, capital, count, percent, span } from "./words.js";

const REASONS = {
  offload_off: "offloading is off",
  budget: "over budget",
  link: "the link is poor",
  outbox_full: "the outbox is full",
};

// A picture holds only the region. Its shape gives the whole frame's, once it has loaded.
const shapes = new Map();
document.addEventListener("load", ({ target }) => {
  if (target.dataset?.source) shapes.set(target.dataset.source, target.naturalWidth / target.naturalHeight);
}, true);

function answer(tone, who, label, remark) {
  return h("p.answer", { class: tone, title: `${who}: ${label}` }, h("i.dot"), h("span", label), h("small", remark));
}

function answers({ local, closing, audit_label }) {
  const cloud = closing?.decided_by === "cloud" && closing;
  const reason = (closing ?? local).reason;
  const overruled = local.class >= 0 && (cloud?.label ?? audit_label ?? local.label) !== local.label;
  const sureness = (result) => (result.class < 0 ? "" : percent(result.confidence));
  return h("div.answers", { class: overruled && "overruled" },
    answer(`local exit${Math.min(local.exit - 1, 2)}`, "Gateway", local.label, local.unfamiliar ? "unfamiliar" : sureness(local)),
    cloud ? answer("cloud0", "Cloud", cloud.label, `cloud ${sureness(cloud)}`)
      : audit_label != null ? answer("cloud1", "Audit", audit_label, "audit")
      : h("p.answer.remark", reason ? REASONS[reason] ?? reason.replaceAll("_", " ") : local.final ? "decided on the gateway" : "asking the cloud…"));
}

function frame(pipeline, kind, { name, frame, latest, region, ignore, moving }) {
  const version = frame ?? (latest?.picture && latest.number);
  if (!version) return kind === "image" && h("div.frame.empty", h("small", "no picture"));
  const src = `source/${pipeline}?${new URLSearchParams({ name, version })}`;
  if (kind !== "image") return h("div.picture", h("img", { src, alt: "" }));
  const [left, top, right, bottom] = region;
  const key = `${pipeline} ${name}`;
  const shape = shapes.has(key) ? (shapes.get(key) * (bottom - top)) / (right - left) : 16 / 9;
  const place = `left:${100 * left}%;top:${100 * top}%;width:${100 * (right - left)}%;height:${100 * (bottom - top)}%`;
  const box = ([x0, y0, x1, y1]) => `M${x0},${y0}H${x1}V${y1}H${x0}z`;
  return h("div.frame", { css: `aspect-ratio:${shape.toFixed(3)}` },
    h("img", { src, alt: "", css: place, "data-source": key }),
    h("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" },
      (right - left) * (bottom - top) < 1 && h("path.region", { d: box(region) }),
      ignore.map((corners) => h("path.ignored", { d: `M${corners.join(" ")}z` })),
      moving.map((each) => h("path.moving", { d: box(each) }))));
}

function card(pipeline, view, source) {
  const { name, age_s, problem, latest } = source;
  const open = (view.events ?? []).filter(({ event }) => event.source === name && !event.end);
  return h("li.source", { key: name, class: problem && "troubled", "data-source": name },
    frame(pipeline, view.kind, source),
    h("p.name", h("b", name), h("small", age_s == null ? "no sample yet" : ago(age_s))),
    problem && h("p.problem", capital(problem)),
    open.length > 0 && h("p.present", open.map(({ event }) => h("span.pill.cloud0", event.label))),
    latest && answers(latest),
    latest && source.frame && latest.age_s > 1 && h("small", `last looked at ${ago(latest.age_s)}`));
}

export function sources(pipeline, view) {
  const drawn = (test) => view.sources.some(test);
  const legend = [
    drawn(({ region }) => region.join() !== "0,0,1,1") && [h("i.key.region"), "region"],
    drawn(({ ignore }) => ignore.length) && [h("i.key.ignored"), "ignored"],
    view.events && drawn(({ frame }) => frame) && [h("i.key.moving"), "moving"],
  ];
  return view.sources.length > 0 && h("div.sources",
    h("h3", view.kind === "image" ? "Cameras" : "Sources", h("small", legend, view.more_sources > 0 && ` and ${count(view.more_sources)} more`)),
    h("ul", view.sources.map((source) => card(pipeline, view, source))));
}

function event(pipeline, { event, picture }) {
  const lasted = event.end ? `for ${span((Date.parse(event.end) - Date.parse(event.start)) / 1000)}` : "still there";
  const start = new Date(event.start);
  const isToday = start.toDateString() === new Date().toDateString();
  return h("li.event", { key: event.id, class: !event.end && "open" },
    picture > 0 && h("div.picture", h("img", { src: `event/${pipeline}/${event.id}?${picture}`, alt: "" })),
    answer(event.decided_by === "cloud" ? "cloud0" : "exit0", capital(event.decided_by), event.label, percent(event.confidence)),
    h("p.place", event.source),
    h("p.place", isToday ? start.toLocaleTimeString() : start.toLocaleString(), ", ", lasted, event.late && ", told late"));
}

export function events(pipeline, view) {
  return view.events && h("div.events",
    h("h3", "Recent events", h("small", view.events.length ? "the newest first" : "none yet")),
    h("ul", view.events.map((each) => event(pipeline, each))));
}

function sample(each) {
  const { number, picture, age_s, local } = each;
  return h("li.sample", { key: number },
    picture && h("div.picture", h("img", { src: `thumbnail/${number}`, alt: "" })),
    answers(each),
    h("p.place", local.device ?? local.topic, ", ", ago(age_s)));
}

export function recent(view) {
  return view.recent.length > 0 && h("div.recent", { class: view.kind },
    h("h3", "Recent samples", view.cloud_model && h("small", "the gateway's answer, then the cloud's")),
    h("ul", view.recent.map(sample)));
}
