// Numbers, amounts and times, for people.

const HOURS_IN_A_MONTH = 730;
const BINARY_SUFFIXES = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_EXPONENTS = { n: -9, u: -6, m: -3, k: 3, M: 6, G: 9, T: 12, P: 15, E: 18 };

const formats = (options) => new Intl.NumberFormat("en", options).format;
// Rounded down, so that what is said to be free is.
const [whole, tenths, thousandths] = [0, 1, 3].map((maximumFractionDigits) =>
  formats({ maximumFractionDigits, roundingMode: "trunc" }),
);
const [cents, fractionsOfCents] = [2, 4].map((maximumFractionDigits) =>
  formats({ minimumFractionDigits: 2, maximumFractionDigits }),
);

export const number = (amount) => (amount >= 100 ? whole : amount >= 10 ? tenths : thousandths)(amount);
export const price = (amount) => (amount >= 1 ? cents : fractionsOfCents)(amount);
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sum = (amounts) => amounts.reduce((total, amount) => total + amount, 0);
export const share = (part, total) => (total ? part / total : 0);

/** A name at its start, such as shop/web or maxMoves, keeps its case. */
export const sentence = (text) =>
  text.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase()) + (/[.?]$/.test(text) ? "" : ".");

/** Why a pod fits no node, without the part that says why preemption does not help. */
export const withoutPreemption = (message) => message.split(" preemption: ")[0];

/** Only what is full is 100%. */
export const percent = (fraction) =>
  `${fraction < 1 ? Math.min(99, Math.round(100 * fraction)) : Math.round(100 * fraction)}%`;

export function monthly(pricePerHour) {
  const amount = pricePerHour * HOURS_IN_A_MONTH;
  return amount >= 10 || !amount ? whole(Math.round(amount)) : amount.toFixed(2);
}

export function bytes(amount) {
  const power = Math.max(
    0,
    BINARY_SUFFIXES.findLastIndex((_, index) => amount >= 1024 ** index),
  );
  const scaled = amount / 1024 ** power;
  return (scaled >= 100 ? whole : tenths)(scaled) + BINARY_SUFFIXES[power];
}

/** The value of a Kubernetes quantity, such as 500m or 2Gi. Zero if there is none. */
export function quantity(text = "0") {
  const [, digits, suffix] = text.match(/^(.*?)([a-zA-Z]*)$/);
  const power = BINARY_SUFFIXES.indexOf(suffix);
  return Number(digits) * (power >= 0 ? 1024 ** power : 10 ** DECIMAL_EXPONENTS[suffix]);
}

export function ago(time) {
  const seconds = Math.max(0, Math.floor((Date.now() - time) / 1000));
  if (seconds < 120) return `${seconds} s ago`;
  return seconds < 7200 ? `${Math.floor(seconds / 60)} min ago` : `${Math.floor(seconds / 3600)} h ago`;
}

/** In the browser's time zone, with the date unless it is today's. */
export function clock(time) {
  const date = new Date(time);
  const day = date.toDateString() === new Date().toDateString() ? "" : `${date.toLocaleDateString("sv")} `;
  return day + date.toLocaleTimeString("en-GB", { timeStyle: "long" });
}
