// Quantities as text, spelled as the command spells them, and round values for axes.

const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const GROUPED = new Intl.NumberFormat("en-US");

function threeDigits(value, unit) {
  return `${value.toFixed((value < 99.95) + (value < 9.995))} ${unit}`;
}

function count(number) {
  return GROUPED.format(number);
}

function counted(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

function bytes(amount) {
  if (amount < 1023.5) return `${amount < 10 ? Number(amount.toPrecision(2)) : Math.round(amount)} B`;
  let unit = 0;
  for (; amount >= 1023.5 && unit < BYTE_UNITS.length - 1; unit++) amount /= 1024;
  return threeDigits(amount, BYTE_UNITS[unit]);
}

function duration(seconds) {
  if (seconds === 0) return "0 s";
  if (seconds < 999.5e-9) return `${Math.round(seconds * 1e9)} ns`;
  if (seconds < 999.5e-6) return threeDigits(seconds * 1e6, "µs");
  if (seconds < 999.5e-3) return threeDigits(seconds * 1e3, "ms");
  return seconds < 3600 ? threeDigits(seconds, "s") : threeDigits(seconds / 3600, "h");
}

/** A moment of a job of `runTime` seconds, finely enough to tell apart moments `step` apart. */
function moment(seconds, step, runTime) {
  const decimals = (finest) => Math.max(0, Math.ceil(-Math.log10(finest) - 1e-9));
  if (runTime < 1) return `${(seconds * 1e3).toFixed(decimals(step * 1e3))} ms`;
  const text = seconds.toFixed(decimals(step));
  if (runTime < 600) return `${text} s`;
  const twoDigits = (value) => String(Math.floor(value)).padStart(2, "0");
  return text.replace(/\d+/, (whole) => `${Math.floor(whole / 3600)}:${twoDigits((whole / 60) % 60)}:${twoDigits(whole % 60)}`);
}

/** The least of 1, 2 and 5 times a power of ten that is at least `value`. */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= value * (1 - 1e-4));
}

function roundBytesUp(value) {
  const unit = 1024 ** Math.max(0, Math.floor(Math.log2(value) / 10));
  const round = roundUp(value / unit);
  return unit * (round >= 1000 ? 1024 : round === 500 ? 512 : round);
}

function roundSecondsUp(value) {
  return value > 2000 ? 3600 * roundUp(value / 3600) : roundUp(value);
}

/** A step of the time axis. Those of a long job follow the clock. */
function timeStep(least, runTime) {
  if (least <= 10 || runTime < 600) return roundUp(least);
  const minutes = [0.25, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720];
  return 60 * (minutes.find((step) => 60 * step >= least) ?? 1440 * roundUp(least / 86400));
}

/** The units that the data names: how to show a value, and how to choose an axis's step. */
const UNITS = {
  bytes: { show: bytes, step: roundBytesUp },
  bytes_per_second: { show: (value) => `${bytes(value)}/s`, step: roundBytesUp },
  seconds: { show: duration, step: roundSecondsUp },
  share: { show: (value) => `${Number((100 * value).toPrecision(3))}%`, step: roundUp, top: 1 },
  number: { show: (value) => String(Number(value.toPrecision(3))), step: roundUp },
};
