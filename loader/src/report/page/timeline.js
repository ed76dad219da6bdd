// The timeline and the plot of memory under it, which share one window of time.

const [LABELS, AXIS, ROW, PLOT] = [190, 24, 20, 130];
const MOST_DEPTH = 12;
const MOST_SERIES = 8;

/** Slices that overlap go into further rows, so that each row is in order of both start and end. */
function rowsOf(track) {
  const [rows, numbers] = [[], track.slices];
  for (let index = 0, start = 0; index < numbers.length; index += 5) {
    start += numbers[index];
    const slice = {
      start, end: start + numbers[index + 1], name: numbers[index + 2] >> 1, failed: numbers[index + 2] & 1,
      count: numbers[index + 3], idle: numbers[index + 4],
    };
    // The clock's corrections can make neighbours overlap by a moment.
    let row = rows.find((slices) => slices.at(-1).end < slice.end && slices.at(-1).end <= start + 200 || slices.at(-1).end <= start);
    if (!row && rows.length < MOST_DEPTH) rows.push((row = []));
    row?.push(slice);
  }
  return rows.map((slices, depth) => ({ slices, label: depth ? "" : track.name }));
}

/** The index of the first item for which `isPast` holds. */
function search(items, isPast) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (isPast(items[middle])) high = middle;
    else low = middle + 1;
  }
  return low;
}

function hue(text) {
  let hash = 7;
  for (const character of text) hash = (hash * 31 + character.codePointAt(0)) % 100003;
  // Red is for failures.
  return 35 + ((hash * 137) % 275);
}

/** A kernel's name without its namespaces and template arguments. */
const brief = (name) => name.replace(/^void |\(anonymous namespace\)::/g, "").replace(/<.*/s, "").replace(/^(\w+::)+/, "") || name;

class Timeline {
  constructor() {
    const { tracks, names } = report.timeline;
    [this.names, this.labels, this.hues] = [names, names.map(brief), names.map(hue)];
    this.rows = tracks.flatMap((track, index) => {
      const isFirst = report.processes.length > 1 && tracks[index - 1]?.process !== track.process;
      return [...(isFirst ? [{ slices: [], label: report.processes[track.process].label, isTitle: true }] : []), ...rowsOf(track)];
    });
    const busy = this.rows.filter((row) => row.slices.length);
    this.first = busy.reduce((least, row) => Math.min(least, row.slices[0].start), report.duration_ns);
    this.last = busy.reduce((most, row) => Math.max(most, row.slices.at(-1).end), Math.max(report.duration_ns, this.first + 1000));
    [this.from, this.to] = [this.first, this.last];

    [this.canvas, this.plot] = [el("canvas"), el("canvas")];
    const content = el("div", this.canvas);
    content.style.height = `${AXIS + this.rows.length * ROW + 6}px`;
    this.scroller = Object.assign(el("div.tracks", content), { onscroll: () => this.draw() });
    this.listen(this.canvas, "Timeline", (time, y) => this.describeSlice(time, y));
    this.listen(this.plot, "Memory over time", (time) => this.describeMemory(time));
    if (!report.series.length) this.plot.style.display = "none";
    new ResizeObserver(() => this.draw()).observe(this.scroller);
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.draw();
  }

  get scale() { return Math.max(this.canvas.clientWidth - LABELS - 10, 1) / (this.to - this.from); }
  x(time) { return LABELS + (time - this.from) * this.scale; }

  show(from, span) {
    span = Math.min(Math.max(span, 100), this.last - this.first);
    this.from = Math.min(Math.max(from, this.first), this.last - span);
    this.to = this.from + span;
    this.draw();
  }

  zoom(factor, around = (this.from + this.to) / 2) {
    const span = Math.max((this.to - this.from) * factor, 100);
    this.show(around - ((around - this.from) * span) / (this.to - this.from), span);
  }

  pan(pixels) { this.show(this.from + pixels / this.scale, this.to - this.from); }

  listen(canvas, ariaLabel, describe) {
    const [tip, timeAt] = [document.getElementById("tip"), (event) => this.from + (event.offsetX - LABELS) / this.scale];
    let grip;
    Object.assign(canvas, { tabIndex: 0, ariaLabel, role: "img" });
    canvas.addEventListener("wheel", (event) => {
      const isZoom = event.ctrlKey || event.metaKey;
      if (isZoom) this.zoom(Math.exp(Math.max(-0.5, Math.min(0.5, event.deltaY / 100))), timeAt(event));
      else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.pan(event.deltaX);
      else return;
      event.preventDefault();
    }, { passive: false });
    canvas.ondblclick = (event) => this.zoom(event.shiftKey ? 5 : 1 / 5, timeAt(event));
    canvas.onpointerdown = (event) => ((grip = event.clientX), canvas.setPointerCapture(event.pointerId));
    canvas.onpointerleave = () => (tip.hidden = true);
    canvas.onkeydown = (event) => {
      const [zoom, pan] = [{ w: 0.5, "+": 0.5, s: 2, "-": 2 }[event.key], { a: -150, ArrowLeft: -150, d: 150, ArrowRight: 150 }[event.key]];
      if (zoom) this.zoom(zoom);
      if (pan) this.pan(pan);
    };
    canvas.onpointermove = (event) => {
      if (canvas.hasPointerCapture(event.pointerId)) this.pan(grip - (grip = event.clientX));
      const lines = event.offsetX > LABELS && describe(timeAt(event), event.offsetY);
      tip.hidden = !lines;
      if (!lines) return;
      tip.replaceChildren(...lines);
      tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 24))}px`;
      tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight)}px`;
    };
  }

  describeSlice(time, y) {
    const [slices, reach] = [this.rows[Math.floor((y + this.scroller.scrollTop - AXIS) / ROW)]?.slices ?? [], 2 / this.scale];
    const slice = [0, reach].map((reach) => slices[search(slices, (slice) => slice.end >= time - reach)]).find((slice) => slice?.start <= time + reach);
    if (y < AXIS) {
      const problem = report.problems.find((problem) => Math.abs(problem.time_ns - time) < 4 * reach);
      return problem && [problem.message];
    }
    if (!slice) return null;
    const [name, span] = [el("code", this.names[slice.name].slice(0, 600)), slice.end - slice.start];
    const times = `${duration(span)}, from ${(slice.start / 1e9).toFixed(6)} s${slice.failed ? "; failed or unfinished" : ""}`;
    const merged = slice.count > 1 && el("div.dim", `${count(slice.count)} merged, of which this is the longest; busy for ${duration(span - slice.idle)}`);
    return [name, el("div", times), merged || ""];
  }

  seriesName(index) {
    const { process, device } = report.memory[index];
    return report.processes.length > 1 ? `${report.processes[process].label}, ${device}` : device;
  }

  describeMemory(time) {
    return report.series.slice(0, MOST_SERIES).map((points, index) =>
      el("div", `${this.seriesName(index)}: ${size(points[search(points, (point) => point[0] > time) - 1]?.[2] ?? 0)}`));
  }

  draw() {
    this.frame ??= requestAnimationFrame(() => {
      const style = getComputedStyle(document.body);
      this.frame = null;
      this.colour = Object.fromEntries(["card", "text", "dim", "line", "bad", "slice"].map((name) => [name, style.getPropertyValue(`--${name}`)]));
      this.drawTracks(this.begin(this.canvas, this.scroller.clientHeight));
      this.drawMemory(this.begin(this.plot, PLOT));
    });
  }

  begin(canvas, height) {
    const width = this.canvas.clientWidth;
    [canvas.width, canvas.height, canvas.style.height] = [width * devicePixelRatio, height * devicePixelRatio, `${height}px`];
    const pen = Object.assign(canvas.getContext("2d"), { font: "11px system-ui, sans-serif", textBaseline: "middle" });
    pen.scale(devicePixelRatio, devicePixelRatio);
    const box = (colour, ...where) => ((pen.fillStyle = colour), pen.fillRect(...where));
    const write = (colour, text, x, y, room) => {
      const fit = Math.floor(room / 6.3);
      pen.fillStyle = colour;
      pen.fillText(text.length > fit ? `${text.slice(0, fit - 1)}…` : text, x, y, room);
    };
    const rough = 110 / this.scale;
    const step = [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(rough))).find((step) => step >= rough);
    const ticks = [];
    for (let time = Math.ceil(this.from / step) * step; time <= this.to && ticks.length < 99; time += step) {
      box(this.colour.line, Math.round(this.x(time)), 0, 1, height);
      ticks.push([this.x(time), `${(time / 1e9).toFixed(Math.max(0, 9 - Math.floor(Math.log10(step))))} s`]);
    }
    return { pen, box, write, width, height, ticks };
  }

  drawTracks({ box, write, width, height, ticks }) {
    const [{ card, text, dim, line, bad, slice: light }, scale, top] = [this.colour, this.scale, this.scroller.scrollTop];
    const x = (time) => LABELS + (time - this.from) * scale;
    this.rows.forEach(({ slices, label, isTitle }, index) => {
      const y = AXIS + index * ROW - top;
      if (y < 0 || y > height) return;
      if (label) box(line, 0, y, width, 1);
      write(isTitle ? text : dim, label, isTitle || report.processes.length < 2 ? 12 : 22, y + ROW / 2, LABELS - 24);
      // Of the slices within one pixel, only the first is drawn.
      for (let next = search(slices, (slice) => slice.end >= this.from); slices[next]?.start <= this.to; ) {
        const slice = slices[next];
        const left = Math.max(x(slice.start), LABELS);
        const room = Math.max(Math.min(x(slice.end), width) - left, 1);
        const opacity = 1 - (0.6 * slice.idle) / (slice.end - slice.start || 1);
        box(slice.failed ? bad : `hsl(${this.hues[slice.name]} 55% ${light} / ${opacity})`, left, y + 2, room - (room > 4), ROW - 3);
        const words = slice.count > 1 ? `${count(slice.count)} merged` : this.labels[slice.name];
        if (room > 30) write(slice.failed ? card : text, words, left + 3, y + ROW / 2 + 1, room - 6);
        const drawn = this.from + (Math.floor(left + room) - LABELS + 0.99) / scale;
        next = Math.max(next + 1, search(slices, (slice) => slice.end > drawn));
      }
    });
    box(card, 0, 0, width, AXIS);
    ticks.forEach(([x, words]) => (box(line, Math.round(x), 4, 1, AXIS - 4), write(dim, words, x + 4, AXIS / 2, 100)));
    for (const { time_ns } of report.problems.filter(({ time_ns }) => time_ns >= this.from && time_ns <= this.to)) {
      box(bad, x(time_ns), AXIS - 8, 1, height);
      box(bad, x(time_ns) - 3, AXIS - 8, 7, 7);
    }
  }

  drawMemory({ pen, box, write, width }) {
    const all = report.series.slice(0, MOST_SERIES).map((points) => {
      const [first, end] = [(point) => point[0] >= this.from, (point) => point[0] > this.to].map((isPast) => search(points, isPast));
      return [[this.from, points[first - 1]?.[2] ?? 0, points[first - 1]?.[2] ?? 0], ...points.slice(first, end)];
    });
    const peak = all.flat().reduce((most, point) => Math.max(most, point[1]), 1);
    const y = (bytes) => PLOT - 6 - ((PLOT - 18) * bytes) / peak;
    const colours = all.map((_, index) => `hsl(${35 + ((180 + 170 * index) % 275)} 65% 55%)`);
    all.forEach((points, index) => {
      const x = (time) => this.x(time);
      let live = points[0][2];
      pen.beginPath();
      for (const [time, most, after] of points) {
        [live, most, (live = after)].forEach((bytes) => pen.lineTo(x(time), y(bytes)));
      }
      pen.lineTo(x(this.to), y(live));
      Object.assign(pen, { strokeStyle: colours[index], fillStyle: colours[index], lineWidth: 1.5 }).stroke();
      [this.to, this.from].forEach((time) => pen.lineTo(x(time), y(0)));
      Object.assign(pen, { globalAlpha: 0.25 / all.length }).fill();
      pen.globalAlpha = 1;
      box(colours[index], 12, 26 + 13 * index, 8, 8);
      write(this.colour.dim, this.seriesName(index), 26, 30 + 13 * index, LABELS - 34);
    });
    box(this.colour.line, 0, 0, width, 1);
    if (all.length) write(this.colour.text, `memory, up to ${size(peak)}`, 12, 13, LABELS - 14);
  }
}
