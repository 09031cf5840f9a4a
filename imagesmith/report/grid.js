// Filters the cells, and draws the answer and the grid.
const cells = data.cells.map(([name, traits, tags = "", build = ""], position) => {
  const cell = { position, name, tags, build, ...data.traits[traits] };
  cell.cpu = cell.platform.replace("linux/", "");
  cell.id = [name, `sm_${cell.arch}`, cell.cpu !== "amd64" && cell.cpu, cell.build].filter(Boolean).join(".");
  cell.searchText = `${name} ${tags}`.toLowerCase();
  return cell;
});
const isForOtherCpu = (cell) => cell.platform && cell.platform !== gpuFacts.usualPlatform;
const namesWithOtherCpu = new Set(cells.filter(isForOtherCpu).map((cell) => cell.name));

const badge = (verdict) => element("span", { className: `badge ${verdict.replace(" ", "-")}` }, verdict);
const marks = (cell) => cell.marks.flatMap((word) => [" ", element("span", { className: `mark ${word}` }, word)]);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// Returns what tells a cell from others of the same name and arch.
function variantOf(cell) {
  return [namesWithOtherCpu.has(cell.name) && cell.cpu, cell.build && "earlier build"].filter(Boolean).join(", ");
}

function matches(cell, filter, words, host) {
  if (host?.arch && cell.arch !== host.arch) return false;
  if (filter.framework && !cell.frameworks.includes(filter.framework)) return false;
  return words.every((word) => cell.searchText.includes(word));
}

// Returns what the filter selects. The images that fit the host come first, the best at the top.
function select(filter) {
  let host = null;
  let mistake = "";
  try {
    host = readHost(filter);
  } catch (error) {
    if (!(error instanceof TypingMistake)) throw error;
    mistake = error.message;
  }
  const words = filter.text.toLowerCase().split(/\s+/);
  const matching = new Set(cells.filter((cell) => matches(cell, filter, words, host)));
  const offers = host ? offersFor(host, filter.framework) : new Map();
  const fitting = [...offers.keys()].map((position) => cells[position]).filter((cell) => matching.has(cell));

  const rows = new Map(fitting.map((cell) => [cell.name, []]));
  for (const cell of matching) {
    if (filter.verdict && cell.verdict !== filter.verdict && !cell.marks.includes(filter.verdict)) continue;
    if (!rows.has(cell.name)) rows.set(cell.name, []);
    rows.get(cell.name).push(cell);
  }
  return {
    host,
    mistake,
    offers,
    fitting,
    best: host?.arch ? fitting[0] : undefined,
    failures: [...matching].filter((cell) => cell.verdict === "failed").length,
    rows: [...rows.values()].filter((row) => row.length),
  };
}

// Says whether a certified cell fits the host, or returns "" if there is nothing to say.
function fitOf(cell, selection) {
  if (!selection.host || cell.verdict !== "certified") return "";
  const reach = selection.offers.get(cell.position);
  if (!reach) return cell.is_offered ? "does not fit" : "not offered";
  const fit = cell === selection.best ? "best fit" : "fits";
  return reach.by_forward_compatibility ? `${fit}, by forward compatibility` : fit;
}

function drawBuild(cell, selection, filter) {
  const fit = fitOf(cell, selection);
  const variant = variantOf(cell);
  const label = [`${cell.name} on sm_${cell.arch}: ${cell.verdict}`, variant, ...cell.marks, fit];
  const link = element("a", { href: addressOf(filter, cell), id: `cell-${cell.position}` }, badge(cell.verdict));
  link.ariaLabel = label.filter(Boolean).join(", ");
  const fitClass = selection.offers.has(cell.position) ? "fits" : "misfit";
  return element(
    "div",
    { className: fit ? `build ${fitClass}` : "build" },
    link,
    ...marks(cell),
    fit && element("strong", {}, fit),
    element("small", {}, [variant, cell.note].filter(Boolean).join(" · ")),
    cell.tags && element("small", { className: "tags" }, cell.tags.replaceAll(" ", ", ")),
  );
}

function drawRow(row, archs, selection, filter) {
  const line = element("tr", {}, element("th", { scope: "row" }, row[0].name));
  for (const arch of archs) {
    const builds = row.filter((cell) => cell.arch === arch).map((cell) => drawBuild(cell, selection, filter));
    line.append(builds.length ? element("td", {}, ...builds) : element("td", { className: "quiet" }, "·"));
  }
  return line;
}

function drawGrid(rows, selection, filter) {
  const archs = [...new Set(rows.flat().map((cell) => cell.arch))].sort((first, second) => first - second);
  const titles = archs.map((arch) =>
    element("th", { scope: "col" }, `sm_${arch}`, element("small", {}, data.columns[arch].join(", "))),
  );
  const grid = byId("grid");
  grid.tHead.replaceChildren(element("tr", {}, element("th", { scope: "col" }, "Image"), ...titles));
  grid.tBodies[0].replaceChildren(...rows.map((row) => drawRow(row, archs, selection, filter)));
  grid.parentElement.hidden = !rows.length;

  const total = selection.rows.length;
  let count = total ? counted(total, "image") : "No image matches the filter.";
  if (rows.length < total) count = `The first ${rows.length.toLocaleString("en")} of ${count}`;
  byId("count").firstElementChild.textContent = count;
  byId("more").hidden = rows.length === total;
}

function statusOf(selection, filter) {
  if (!selection.host) return [selection.mistake];
  const count = new Set(selection.fitting.map((cell) => cell.name)).size;
  const kind = ["certified", filter.framework, "image"].filter(Boolean).join(" ");
  let text = count ? counted(count, kind) : `No ${kind}`;
  if (filter.text) text += ` with “${filter.text}”`;
  text += ` ${count > 1 ? "fit" : "fits"} ${describeHost(selection.host)}.`;
  if (!selection.failures || !selection.host.arch || filter.verdict) return [text];
  const href = addressOf({ ...filter, verdict: "failed" });
  return [text, " ", element("a", { href }, `${selection.failures.toLocaleString("en")} failed on this GPU.`)];
}

async function drawAnswer(selection, filter) {
  const { best, host } = selection;
  byId("status").replaceChildren(...statusOf(selection, filter));
  byId("answer").className = host ? "stated" : "";
  byId("answer").classList.toggle("found", Boolean(best));
  byId("answer").classList.toggle("mistake", Boolean(selection.mistake));
  const place = byId("best");
  place.replaceChildren();
  if (host?.arch && !best) {
    const command = element("code", {}, "imagesmith pick --gpu … --driver …");
    place.append(element("p", { className: "quiet" }, command, " prints the build that would make one."));
  }
  if (!best) return;
  const link = element("a", { href: addressOf(filter, best), className: "name" }, best.name);
  const age = best.build && ", an earlier build";
  const way = selection.offers.get(best.position).by_forward_compatibility && ", by forward compatibility";
  place.append(element("p", {}, "Best: ", link, age, way, ...marks(best)));
  const evidence = await evidenceOf(best);
  if (link.isConnected) place.append(...evidence.querySelectorAll(".run, .trouble"));
}
