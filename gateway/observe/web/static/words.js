// Figures, in words.

export const count = (number) => number.toLocaleString("en");
export const short = (number) => count(Number(number.toPrecision(number >= 100 ? 3 : 2)));
export const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
export const plural = (number, thing) => `${count(number)} ${thing}${number === 1 ? "" : "s"}`;
export const capital = (text) => text[0].toUpperCase() + text.slice(1);
export const milliseconds = (ms) => (ms < 1000 ? `${short(ms)} ms` : `${short(ms / 1000)} s`);

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${short(bytes / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function span(seconds) {
  if (seconds < 90) return `${Math.max(1, Math.round(seconds))} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

export const ago = (seconds) => (seconds < 2 ? "now" : `${span(seconds)} ago`);
