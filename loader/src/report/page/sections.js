// The page's sections, in their order.

const FIRST_PROBLEMS = 5;
const timeline = new Timeline();

function sourceAt(site) {
  const excerpt = site?.excerpt;
  return site && [
    el("p", el("code", place(site, String)), excerpt?.is_newer && el("span.dim", " (this file is newer than the recording)")),
    excerpt && listing(excerpt.lines, excerpt.first, [site.line]),
  ];
}

function stackOf({ stack }) {
  const lines = () => el("pre.plain", stack.map((frame) => el(frame.role === "user" ? "div" : "div.dim", place(frame, String))));
  return stack?.length > 0 && folded("details.dim", `Stack of ${stack.length} frames`, lines);
}

function problemCard(problem) {
  const title = "result" in problem ? `${problem.result} from ${problem.function}` : problem.kind.replaceAll("_", " ");
  const launches = problem.launches.slice(-12).map((launch) => [
    el("p", el("code", `${launch.count > 1 ? `${count(launch.count)} × ` : ""}${launch.names.map(brief).join(", ") || launch.function}`), ` on ${launch.stream}`),
    sourceAt(launch.site),
  ]);
  const reveal = () => {
    timeline.show(problem.time_ns - 1.5e6, 2e6);
    document.getElementById("timeline").scrollIntoView();
  };
  return el(problem.recovered ? "div.card.warn" : "div.card.bad",
    el("h3", title),
    el("p", problem.message),
    problem.quotes.length > 0 && el("pre.plain", problem.quotes.join("\n")),
    launches,
    sourceAt(problem.site),
    problem.places.map((other) => place(other.site ?? {}) === place(problem.site ?? {})
      ? el("p", `${other.what} at the same line`) : [el("p", other.what), sourceAt(other.site)]),
    (problem.driver ?? []).map((words) => el("p", el("b", "Driver: "), words)),
    problem.fix && el("p", el("b", "Fix: "), problem.fix),
    stackOf(problem),
    folded("details.dim", "As the log has it", () => el("pre.plain.wrap", problem.text)),
    el("p.dim", button(`At ${duration(problem.time_ns)}`, reveal), ` ${problem.aftermath}`));
}

function buildLog(build) {
  const title = `${build.function}${at(build.site)}${build.options ? `, options "${build.options}"` : ""}`;
  const logs = build.logs.map((log) => [log.device && el("p.dim", log.device), el("pre.plain", log.text)]);
  return [el("p", el("code", title), build.failures ? " failed" : " succeeded", !logs.length && ", with no log"), logs];
}

function sourceCard(source, builds) {
  const named = builds.filter((build) => build.sources[0] === source.id).flatMap((build) => build.logs).flatMap((log) => log.excerpts);
  const [hasFailed, hasLog] = [builds.some((build) => build.failures), builds.some((build) => build.logs.length)];
  const title = [el("code", source.name ?? source.object), el("span.dim", ` ${source.language}, ${size(source.bytes)}`), hasFailed ? ", failed to build" : hasLog && ", with a log"];
  const card = folded(hasFailed ? "details.card.bad" : "details.card", title, () => [
    builds.map(buildLog),
    listing(source.text.trimEnd().split("\n"), 1, named.map((excerpt) => excerpt.line)),
    (new Blob([source.text]).size < source.bytes || !source.bytes) && el("p.dim", "Not all of it is here; see gputrace show -t source."),
  ]);
  return Object.assign(card, { open: hasFailed && report.sources.length <= FIRST_ROWS });
}

function firstOf(items, most, card) {
  return [items.slice(0, most).map(card), items.length > most && folded("details", `${count(items.length - most)} more`, () => items.slice(most).map(card))];
}

function overview() {
  const { processes, problems, memory } = report;
  const tiles = [
    ["failures and findings", problems.length, count],
    ["calls", sum(processes, (one) => one.calls), count],
    ["launches", sum(processes, (one) => one.launches), count],
    ["on the device", sum(processes, (one) => one.device_ns) || null, duration],
    ["blocked in waits", sum(processes, (one) => one.blocked_ns), duration],
    ["building", sum(report.builds, (row) => row.total_ns) || null, duration],
    ["peak memory", memory[0]?.peak_bytes, size],
  ].filter(([, value]) => value != null);
  const tile = ([name, value, format], index) => el(!index && value ? "div.card.tile.bad" : "div.card.tile", el("b", format(value)), el("span.dim", name));
  const standing = report.standing.map((line) => el("p", line));
  document.title = `gputrace: ${report.headline}`;
  document.querySelector("main").append(el("div",
    el("h1", report.headline),
    el("div.dim", `${report.recordings.join(", ")}, recorded ${new Date(report.start_unix_ns / 1e6).toUTCString()}`),
    el("div.tiles", tiles.map(tile)),
    report.first_failure ? el("div.card.bad", el("h3", report.first_failure.message), standing) : standing.length > 0 && el("div.card", standing),
    report.notes.map((note) => el("p.dim", `Note: ${note}`))));
}

overview();
if (report.problems.length || report.slow.length) {
  const slowCard = (slow) => el("div.card.warn", el("h3", "slow"), el("p", slow.message), sourceAt(slow.site), el("p", el("b", "Fix: "), slow.fix));
  section("Findings", "", null, firstOf(report.problems, FIRST_PROBLEMS, problemCard), firstOf(report.slow, FIRST_PROBLEMS, slowCard));
}

const merging = report.timeline.resolution_ns && ` What lies within ${duration(report.timeline.resolution_ns)} is merged; gputrace export has every call.`;
section("Timeline", `Double-click or Ctrl+scroll to zoom, drag to move.${merging || ""}`,
  [button("Zoom in", () => timeline.zoom(1 / 3)), button("Zoom out", () => timeline.zoom(3)), button("All", () => timeline.show(0, Infinity))],
  el("div.card.flush", timeline.scroller, timeline.plot));

const spread = (times, total = "total") =>
  [[total, "total_ns"], ["median", "median_ns"], ["p99", "p99_ns"], ["longest", "max_ns"]].map(([heading, key]) => [heading, (row) => times(row)?.[key], duration]);
const field = (heading, key, format) => [heading, (row) => row[key], format];
const [own, onDevice] = [(row) => row, spread((row) => row.device, "on device")];
const timed = (all) => ["timed", (row) => (row.device?.count === row[all] ? null : row.device?.count), count];
const untimed = sum(report.processes, (one) => one.device_ns) ? "" : "Record with --time for times on the device.";

tableSection("Kernels", untimed, report.kernels,
  [field("kernel", "name"), field("launches", "launches", someCount), field("in graphs", "in_graphs", someCount), timed("launches"), ...onDevice], "on device");
tableSection("Calls", "Time on the host.", report.calls,
  [field("function", "function"), field("calls", "count", count), field("errors", "errors", someCount), field("routine errors", "routine", someCount), ...spread(own)], "total");
tableSection("Copies", untimed, report.copies,
  [["route", (row) => row.route.replaceAll("_", " ")], field("bytes", "bytes", size), field("copies", "count", count), timed("count"), field("bandwidth", "bytes_per_second", rate), ...onDevice], "on device");
tableSection("Waits", "Where threads were held up.", report.waits,
  [["call", (row) => row.function + at(row.site)], field("waits", "count", count), ...spread(own, "blocked")], "blocked");
tableSection("Ranges", "", report.ranges, [field("name", "name"), field("ranges", "count", count), ...spread(own)], "total");
tableSection("Memory", "", report.memory, [
  ["device", (row) => timeline.seriesName(report.memory.indexOf(row)) + (row.name ? ` (${row.name})` : "")],
  field("peak", "peak_bytes", size), field("at the end", "live_bytes", size), field("allocations", "allocations", count),
], "peak");
tableSection("Peak", "What held the most memory at one time.", report.memory[0]?.at_peak ?? [],
  [["held by", (row) => `memory${at(row.site)}`], field("allocations", "count", count), field("bytes", "bytes", size)], "bytes");
tableSection("Unreleased", "Alive at exit. Only what kept growing is a leak.", report.alive, [
  ["objects", (row) => `${row.growing ? "leak: " : ""}${row.kind} from ${row.function}${at(row.site)}`],
  field("count", "count", count), ["bytes", (row) => row.bytes || null, size],
], "bytes");
tableSection("Builds", "", report.builds, [
  ["call", (row) => `${row.function} of ${row.object}${at(row.site)} ${row.options}`],
  field("builds", "count", count), field("failed", "failures", someCount), ...spread(own),
], "total");
tableSection("Processes", "", report.processes.length > 1 ? report.processes : [], [
  ["process", (row) => `${row.label} (${fileName(row.program)} on ${row.host}), ${row.state}`],
  field("calls", "calls", count), field("launches", "launches", count), field("on device", "device_ns", duration), field("blocked", "blocked_ns", duration),
], "calls");

const buildsOf = new Map(report.sources.map((source) => [source.id, []]));
const strays = report.builds.filter((build) => !build.sources.filter((id) => buildsOf.get(id)?.push(build)).length && build.logs.length);
if (report.sources.length || strays.length) {
  const failures = (source) => sum(buildsOf.get(source.id), (build) => build.failures);
  report.sources.sort((a, b) => failures(b) - failures(a));
  section("Sources", "With their build logs.", null,
    firstOf(report.sources, FIRST_ROWS, (source) => sourceCard(source, buildsOf.get(source.id))),
    firstOf(strays, FIRST_ROWS, (build) => folded("details.card", [el("code", build.object), el("span.dim", " a log with no source")], () => buildLog(build))));
}
