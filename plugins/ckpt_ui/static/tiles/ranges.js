// Range lists as the campaign publishes them, such as "3,17,200-260". Spans are inclusive pairs.

export function parse(text) {
  return text
    ? text
        .split(",")
        .map((part) => part.split("-").map(Number))
        .map(([low, high = low]) => [low, high])
    : [];
}

export function union(lists) {
  const merged = [];
  for (const [low, high] of lists.flat().sort((a, b) => a[0] - b[0])) {
    const last = merged.at(-1);
    if (last && low <= last[1] + 1) last[1] = Math.max(last[1], high);
    else merged.push([low, high]);
  }
  return merged;
}

export const size = (spans) => spans.reduce((sum, [low, high]) => sum + high - low + 1, 0);

export const format = (spans) => spans.map(([low, high]) => (low === high ? low : `${low}-${high}`)).join(",");

export function first(spans, most) {
  const numbers = [];
  for (const [low, high] of spans) {
    for (let number = low; number <= high && numbers.length < most; number++) numbers.push(number);
  }
  return numbers;
}
