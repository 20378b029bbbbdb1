// Choosing a limit: the sliders, and the budget, the repairs and the next command that follow them.
const isPowerOfTwo = (value) => Number.isInteger(Math.log2(value));
const PULL_OF_POWERS = 0.012; // of the axis

// Each power of two and three steps between, with the limits that matter here.
function stopsOf(low, high, others) {
  const stops = new Set(others.filter((limit) => limit && limit <= high));
  for (let power = 1; power <= high; power *= 2) {
    for (const quarters of [4, 5, 6, 7]) stops.add(Math.floor((power * quarters) / 4));
  }
  return [...stops].filter((stop) => stop >= low && stop <= high).sort((a, b) => a - b);
}

function showFigure(element, text, aside) {
  const small = document.createElement("small");
  small.textContent = aside ?? "";
  element.replaceChildren(`${text} `, small);
}

// An encoder-decoder's targets have a slider of their own, whose ids begin with `side`.
function setUpSlider(side, curves, onChange) {
  const own = (id) => byId(side + id);
  const [chart, slider, field] = [own("length-chart"), own("limit-slider"), own("limit-number")];
  const line = chart.querySelector(".limit");
  const [low, high, log] = ["low", "high", "log"].map((name) => Number(chart.dataset[name]));
  const position = (value) => (log ? Math.log(Math.max(value, low) / low) / Math.log(high / low) : value / high);
  const longest = curves.length.lengths.at(-1);
  const stops = stopsOf(low, high, [curves.limit, longest]);
  const presets = all("button[data-limit]", own("what-if"));
  let current;

  function show(id, histogram, limit, part, whole) {
    const rounded = limit > histogram.exact_to && limit !== curves.limit && !histogram.lengths.includes(limit);
    showFigure(own(id), `${rounded ? "≈ " : ""}${number(part)}`, share(part, whole));
  }

  function drawLimit(limit) {
    slider.value = position(limit) * slider.max;
    slider.setAttribute("aria-valuetext", `${number(limit)} tokens`);
    line.hidden = position(limit) > 1;
    line.style.left = `${100 * position(limit)}%`;
    line.classList.toggle("flip", position(limit) > 0.7);
    line.firstElementChild.textContent = `limit ${number(limit)}`;
    for (const bar of all("i", chart)) bar.classList.toggle("over", Number(bar.dataset.low) >= limit);
    for (const button of presets) button.setAttribute("aria-pressed", Number(button.dataset.limit) === limit);
  }

  function warningAt(limit) {
    if (curves.crash && limit > curves.crash) {
      return `The model crashes past ${number(curves.crash)} tokens, so what follows is for that limit.`;
    }
    return curves.trained && limit > curves.trained ? `The trained context is ${number(curves.trained)} tokens.` : "";
  }

  function update(limit, isTyped) {
    current = limit;
    if (!isTyped) field.value = limit;
    drawLimit(limit);
    const over = beyond(curves.length, limit);
    show("fit", curves.length, limit, over.allCount - over.count, over.allCount);
    show("tokens-lost", curves.length, limit, over.excess, over.allTokens);
    for (const [id, histogram] of [["answers-cut", curves.answers?.end], ["answers-lost", curves.answers?.start]]) {
      if (histogram) show(id, histogram, limit, beyond(histogram, limit).count, over.allCount);
    }
    own("limit-warning").textContent = warningAt(limit);
    onChange(Math.min(limit, curves.crash ?? limit));
  }

  slider.addEventListener("input", () => {
    const place = slider.value / slider.max;
    const distance = (stop) => Math.abs(position(stop) - place) - (isPowerOfTwo(stop) ? PULL_OF_POWERS : 0);
    update(stops.reduce((best, stop) => (distance(stop) <= distance(best) ? stop : best), stops[0] ?? current));
  });
  slider.addEventListener("keydown", (event) => {
    const direction = { ArrowRight: 1, ArrowUp: 1, PageUp: 1, ArrowLeft: -1, ArrowDown: -1, PageDown: -1 }[event.key];
    if (!direction) return;
    event.preventDefault();
    const choices = event.key.startsWith("Page") ? stops.filter(isPowerOfTwo) : stops;
    update((direction > 0 ? choices.find((stop) => stop > current) : choices.findLast((stop) => stop < current)) ?? current);
  });
  field.addEventListener("input", () => wholeNumberIn(field) && update(wholeNumberIn(field), true));
  field.addEventListener("change", () => update(current));
  for (const button of presets) button.addEventListener("click", () => update(Number(button.dataset.limit)));
  own("what-if").hidden = false;
  update(Number(field.defaultValue));
}

function wholeNumberIn(field) {
  const value = Math.floor(field.value);
  return value >= 1 && Number.isSafeInteger(value) ? value : null;
}

function showBudget(figures) {
  for (const cell of all("[data-budget]")) {
    const [name, value] = [cell.dataset.budget, figures[cell.dataset.budget]];
    cell.textContent = name.endsWith("_share") ? `${Math.round(100 * value)}%` : number(value);
  }
}

// Between two stored limits, a figure lies between its values at both.
function rangesAt(table, strategy, limit) {
  const above = Math.min(firstAtLeast(table.limits, limit), table.limits.length - 1);
  const below = table.limits[above] > limit ? above - 1 : above;
  if (below < 0) return null;
  const range = (name) => {
    const values = [table.low, table.high].flatMap((ends) => [below, above].map((at) => ends[strategy][name][at]));
    return [Math.min(...values), Math.max(...values)];
  };
  return Object.fromEntries(Object.keys(table.low[strategy]).map((name) => [name, range(name)]));
}

function shareRange(low, high, whole) {
  return low === high ? share(low, whole) : `${Math.floor((100 * low) / whole)}–${Math.ceil((100 * high) / whole)}%`;
}

function showCard(card, ranges, wholes, note) {
  for (const cell of all("[data-figure]", card)) {
    const [[low, high], whole] = [ranges[cell.dataset.figure], wholes[cell.dataset.figure]];
    showFigure(cell, number(low) + (high > low ? `–${number(high)}` : ""), whole ? shareRange(low, high, whole) : "");
  }
  const isExact = Object.values(ranges).every(([low, high]) => low === high);
  card.querySelector(".basis").textContent = note ?? (isExact ? "Exact" : "A likely range, from lengths alone");
}

// Holds the choices made on the page, and shows all that depends on them.
class Decision {
  constructor(data) {
    this.data = data;
    this.start = { limit: null, target: null, batch: data.budget?.batch_size };
    this.choice = { ...this.start, strategy: null };
    this.cards = all("#strategies .card");
    this.notes = this.cards.map((card) => card.querySelector(".basis").textContent);
    this.calculate = data.budget && budgetCalculator(data.budget, data.source.length, data.target?.length);
  }

  choose(name, value) {
    this.start[name] ??= value;
    this.choice[name] = value;
    this.show();
  }

  has(name) {
    return this.choice[name] !== this.start[name];
  }

  // The figures of one strategy at the chosen limits, or null where only a new scan can tell.
  ranges(strategy) {
    if (this.has("target")) return null;
    if (!this.has("limit")) return this.data.strategies[strategy];
    return this.data.other_limits && rangesAt(this.data.other_limits, strategy, this.choice.limit);
  }

  advised() {
    const { data } = this;
    if (!this.has("limit") && !this.has("target")) return data.recommended;
    const dropping = this.ranges("drop");
    if (!dropping || dropping.examples[0] === data.wholes.examples) return null;
    const strategy = data.other_limits.strategy;
    return !data.obstacle && this.ranges(strategy).examples[1] > dropping.examples[0] ? strategy : "drop";
  }

  show() {
    const { choice, data } = this;
    const isMoved = this.has("limit") || this.has("target");
    if (data.budget) {
      const isStored = !isMoved && !this.has("batch");
      showBudget(isStored ? data.budget : this.calculate(choice.limit, choice.target ?? Infinity, choice.batch));
    }
    const advised = this.advised();
    const strategy = advised && (choice.strategy ?? advised);
    this.showCards(advised, strategy, isMoved);
    for (const part of all(".as-scanned")) part.hidden = isMoved || strategy !== advised;
    for (const part of all(".as-chosen")) part.hidden = !isMoved;
    for (const part of all(".chosen-limit")) part.textContent = number(choice.limit);
    const command = isMoved || strategy !== advised ? this.command(strategy) : data.next_command;
    for (const box of all(".command.next")) showCommand(box, command);
  }

  showCards(advised, strategy, isMoved) {
    const fits = !advised && (!isMoved || Boolean(this.ranges("drop")));
    byId("cards").hidden = !advised;
    byId("nothing-to-repair").hidden = !fits;
    byId("scan-to-see").hidden = Boolean(advised) || fits;
    this.cards.forEach((card, index) => {
      const name = card.dataset.strategy;
      const isRefused = this.data.obstacle && name !== "drop";
      if (advised) showCard(card, this.ranges(name), this.data.wholes, isMoved && !isRefused ? null : this.notes[index]);
      card.classList.toggle("chosen", name === strategy);
      card.querySelector(".badge").hidden = name !== advised;
      Object.assign(card.querySelector("input"), { checked: name === strategy, hidden: false, disabled: isRefused });
    });
  }

  command(strategy) {
    const { choice, data } = this;
    if (!data.command_parts) return null;
    const given = {
      "--max-length": this.has("limit") ? choice.limit + data.settings.reserve : data.settings.max_length,
      "--max-target-length": this.has("target") ? choice.target : data.settings.max_target_length,
    };
    const words = (flags) => Object.entries(flags).map(([flag, value]) => (value ? ` ${flag} ${value}` : "")).join("");
    const kept = strategy && this.ranges(strategy).examples;
    if (!kept || !kept[1] || data.cannot_be_fixed) {
      const batch = { "--batch-size": this.has("batch") ? choice.batch : data.settings.batch_size };
      return `audit scan ${data.command_parts.scan}${words({ ...given, ...batch })}`;
    }
    // `fix` stops rather than set aside most of a dataset or a whole class, so that is only previewed.
    const needed = data.keeps_every_class_from;
    const mayLoseAClass = needed === null || (needed > choice.limit && kept[0] < data.wholes.examples);
    const preview = mayLoseAClass || 2 * kept[0] < data.wholes.examples ? " --allow-loss --dry-run" : "";
    return `audit fix --strategy ${strategy} ${data.command_parts.fix}${words(given)}${preview}`;
  }
}

function setUpDecision(data) {
  const decision = new Decision(data);
  setUpSlider("", data.source, (limit) => decision.choose("limit", limit));
  if (data.target) setUpSlider("target-", data.target, (limit) => decision.choose("target", limit));
  for (const card of decision.cards) {
    card.querySelector("input").addEventListener("change", () => decision.choose("strategy", card.dataset.strategy));
  }
  const batch = byId("batch-size");
  if (!batch) return;
  batch.disabled = false;
  batch.addEventListener("input", () => wholeNumberIn(batch) && decision.choose("batch", wholeNumberIn(batch)));
  batch.addEventListener("change", () => (batch.value = decision.choice.batch));
}

if (byId("decision")) setUpDecision(JSON.parse(byId("decision").textContent));
