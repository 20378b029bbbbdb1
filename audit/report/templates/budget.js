// The budget at any limit and batch size. audit/run/summary/batching.py does the same for report.json.
const MOST_SORTED_BATCHES = 50;
const SIMULATED_ROWS = 40000;
const MOST_EPOCHS = 200;

const sum = (values) => values.reduce((total, value) => total + value, 0);

// How many values lie above the limit, and by how much in all.
function beyond(histogram, limit) {
  const result = { count: 0, excess: 0, allCount: 0, allTokens: 0 };
  histogram.lengths.forEach((length, index) => {
    const count = histogram.counts[index];
    const tokens = histogram.tokens ? histogram.tokens[index] : length * count;
    result.allCount += count;
    result.allTokens += tokens;
    if (length > limit) {
      result.count += count;
      result.excess += Math.max(tokens - limit * count, 0);
    }
  });
  return result;
}

function tokensWithin(histogram, limit) {
  const over = beyond(histogram, limit);
  return over.allTokens - over.excess;
}

// The first place in a sorted list whose value is at least `wanted`.
function firstAtLeast(values, wanted) {
  let [low, high] = [0, values.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (values[middle] < wanted) low = middle + 1;
    else high = middle;
  }
  return low;
}

// Longest first, each example goes into the fullest sequence that has room for it. Gives the room left in each.
function bestFit(lengths, limit) {
  const rooms = [];
  for (const length of Float64Array.from(lengths.filter(Boolean), (own) => Math.min(own, limit)).sort().reverse()) {
    const [room = limit] = rooms.splice(firstAtLeast(rooms, length), 1);
    rooms.splice(firstAtLeast(rooms, room - length), 0, room - length);
  }
  return rooms;
}

function packedSequences(runs, examples, tokensFed, limit) {
  const sampled = sum(runs.map((run) => run.length)) || 1;
  const unused = sum(runs.map((run) => sum(bestFit(run, limit))));
  return Math.round((tokensFed + (unused * examples) / sampled) / limit);
}

// Some epochs of shuffled lengths: every row's, or for a large dataset evenly spaced quantiles.
function shuffledEpochs(histogram) {
  let seen = 0;
  const running = histogram.counts.map((count) => (seen += count));
  const size = Math.min(seen, SIMULATED_ROWS);
  const lengthAt = (_, rank) => histogram.lengths[firstAtLeast(running, ((rank + 0.5) * seen) / size)];
  const rows = Float64Array.from({ length: size }, lengthAt);
  let state = 1; // Seeded, so that one choice always shows one figure.
  const random = () => (state = (state * 48271) % 2147483647) / 2147483647;
  return Array.from({ length: Math.min(Math.floor(SIMULATED_ROWS / size), MOST_EPOCHS) }, () => {
    for (let last = size - 1; last > 0; last--) {
      const other = Math.floor(random() * (last + 1));
      [rows[last], rows[other]] = [rows[other], rows[last]];
    }
    return rows.slice();
  });
}

function paddingShare(epochs, limit, batchSize, grouped) {
  let [tokens, positions] = [0, 0];
  for (const epoch of epochs) {
    const rows = epoch.map((length) => Math.min(length, limit));
    const span = batchSize * Math.min(Math.max(Math.floor(rows.length / (4 * batchSize)), 1), MOST_SORTED_BATCHES);
    for (let start = 0; grouped && start < rows.length; start += span) rows.subarray(start, start + span).sort().reverse();
    for (let start = 0; start < rows.length; start += batchSize) {
      const batch = rows.subarray(start, start + batchSize);
      positions += batch.length * batch.reduce((longest, length) => Math.max(longest, length));
    }
    tokens += sum(rows);
  }
  return positions ? 1 - tokens / positions : 0;
}

// Gives a function from the page's choices to the keys of `budget`.
function budgetCalculator(stored, allLengths, allTargets) {
  const { basis } = stored;
  const lengths = basis.lengths ?? allLengths;
  const targets = basis.targets ?? allTargets;
  let epochs;
  return (limit, targetLimit, batchSize) => {
    epochs ??= shuffledEpochs(lengths);
    const cutAt = stored.resliced ? Infinity : limit;
    const fed = tokensWithin(lengths, cutAt);
    const packed = stored.resliced ? Math.ceil(fed / limit) : packedSequences(basis.runs, stored.examples, fed, limit);
    const supervised = targets
      ? tokensWithin(targets, targetLimit)
      : tokensWithin(basis.supervised_stops, cutAt) - tokensWithin(basis.supervised_starts, cutAt);
    return {
      tokens_fed: fed,
      tokens_supervised: supervised,
      tokens_lost: stored.tokens_fed + stored.tokens_lost - fed,
      padding_share: paddingShare(epochs, limit, batchSize, false),
      grouped_padding_share: paddingShare(epochs, limit, batchSize, true),
      packed_sequences: packed,
      steps: Math.ceil(stored.examples / batchSize),
      packed_steps: Math.ceil(packed / batchSize),
    };
  };
}
