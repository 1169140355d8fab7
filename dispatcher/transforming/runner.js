// Evaluated once in each endpoint's own engine, before any of its code. It returns the function that runs it.
(() => {
  const { parse, stringify, rawJSON } = JSON;
  const MOST_LOGS = 50, LONGEST_LOG = 1000;

  // A number past 2^53 loses digits here. Wherever the code only moves it, it is written as it came.
  function exactly(body) {
    const byValue = new Map(), byHolder = new Map(), ANY_KEY = Symbol();
    const entry = (map, key, Kind) => map.get(key) ?? map.set(key, new Kind()).get(key);
    const payload = parse(body, function (key, value, { source }) {
      if (typeof value !== "number" || source.length < 16) return value;
      if (Math.abs(value) < 2 ** 53 && String(value) === source) return value;
      entry(byHolder, this, Map).set(key, source);
      for (const each of [key, ANY_KEY]) entry(entry(byValue, value, Map), each, Set).add(source);
      return value;
    });
    function replacer(key, value) {
      const found = byValue.get(value);
      if (!found) return value;
      const unmoved = byHolder.get(this)?.get(key);
      if (Number(unmoved) === value) return rawJSON(unmoved);
      const sources = [found.get(ANY_KEY), found.get(key)].find((each) => each?.size === 1);
      if (!sources) throw new RangeError(`${value} is too large to tell from its neighbours`);
      return rawJSON([...sources][0]);
    }
    return [payload, replacer];
  }

  function run(declare, job, body, console) {
    const handler = declare(console);
    if (typeof handler !== "function") throw new TypeError("the code must declare `function handler(webhook)`");
    if (job.only_declares) return [{}];
    const [payload, replacer] = job.is_text ? [body] : job.has_long_numbers ? exactly(body) : [parse(body)];
    JSON.stringify = (value, own, space) => stringify(value, own ?? replacer, space);
    const before = stringify(payload);
    const result = handler({ method: "POST", url: job.url, eventType: job.type, payload, headers: {}, cancel: false });
    if (typeof result !== "object" || result === null || result instanceof Promise) {
      throw new TypeError("handler must return the webhook, and cannot be async");
    }
    const { method, url, headers, cancel, rawPayload } = result;
    if (cancel) return [{ cancel: true }];
    if (rawPayload != null && typeof rawPayload !== "string") throw new TypeError("rawPayload must be a string");
    let changed = rawPayload ?? stringify(result.payload);
    if (changed === undefined) throw new TypeError("the webhook that handler returns has no payload");
    if (rawPayload == null && changed === before) return [{ method, url, headers }];
    if (rawPayload == null && replacer) changed = stringify(result.payload, replacer);
    if (rawPayload == null && job.is_text && typeof result.payload === "string") changed = result.payload;
    if (changed.includes("\0")) throw new TypeError("the body must not hold NUL");
    return [{ method, url, headers, is_changed: true }, changed.toWellFormed()];
  }

  let declare;
  return (source, head, body) => {
    const logs = [];
    const shown = (part) => (typeof part === "object" && !(part instanceof Error) ? stringify(part) : String(part));
    const log = (...parts) => {
      if (logs.length < MOST_LOGS) logs.push(parts.map(shown).join(" ").slice(0, LONGEST_LOG));
    };
    try {
      declare ??= (0, eval)(source);
      const [answer, changed] = run(declare, parse(head), body, { log, info: log, warn: log, error: log, debug: log });
      return `${stringify({ ...answer, logs })}\n${changed ?? ""}`;
    } catch (error) {
      const message = String(error).slice(0, 500);
      return `${stringify({ error: message, stack: String(error?.stack).slice(0, 2000), logs })}\n`;
    }
  };
})();
