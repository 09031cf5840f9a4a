// Draws the list below the grid. A large report keeps each cell's evidence in other files.
const storedSections = byId("stored").querySelectorAll(":scope > section");
const files = new Map(); // by number: a promise of the HTML of the file's cells
const waiting = new Map(); // by number: the function that fulfils that promise

// Each file of evidence calls this. A file of a later report would be about other cells.
window.receiveEvidence = (stamp, number, pieces, sections) => {
  if (stamp !== data.evidence.stamp) return;
  waiting.get(number)(sections.map((positions) => positions.map((position) => pieces[position]).join("")));
};

function loadFile(number) {
  if (!files.has(number)) {
    const src = `${data.evidence.folder}/evidence-${number}.js?${encodeURIComponent(data.evidence.stamp)}`;
    const promise = new Promise((resolve) => {
      waiting.set(number, resolve);
      const giveUp = () => resolve(null); // which does nothing once the file has called
      document.head.append(element("script", { src, onerror: giveUp, onload: giveUp }));
    });
    files.set(number, promise);
  }
  return files.get(number);
}

async function storedEvidence(cell) {
  if (storedSections.length) return storedSections[cell.position].cloneNode(true);
  const { cellsAFile, folder } = data.evidence;
  const number = Math.floor(cell.position / cellsAFile);
  const sections = await loadFile(number);
  // The template has escaped every text in this HTML.
  if (sections) return element("section", { innerHTML: sections[cell.position % cellsAFile] });
  files.delete(number);
  const advice = `Its evidence is missing, or belongs to a later report. Reload this page, and keep the folder “${folder}” beside it.`;
  return element("section", {}, element("p", { className: "trouble" }, advice));
}

// Returns a new element with the cell's evidence.
async function evidenceOf(cell) {
  const section = await storedEvidence(cell);
  for (const code of section.querySelectorAll(".command code")) {
    code.after(copyButton("Copy", () => code.textContent));
  }
  return section;
}

async function fillSquare(square, cell, filter) {
  if (square.dataset.isFilled) return;
  square.dataset.isFilled = "yes";
  const share = copyButton("Copy link", () => new URL(addressOf(filter, cell), location).href);
  const back = element("a", { href: addressOf(filter) }, "Back to the grid");
  back.addEventListener("click", (event) => {
    event.preventDefault();
    returnToGrid(cell);
  });
  square.append(await evidenceOf(cell), element("p", { className: "buttons" }, share, back));
}

function drawSquare(cell, filter) {
  const place = [`sm_${cell.arch}`, variantOf(cell)].filter(Boolean).join(", ");
  const summary = element(
    "summary",
    {},
    badge(cell.verdict),
    " ",
    element("span", { className: "name" }, cell.name),
    " ",
    element("span", { className: "quiet" }, place),
    ...marks(cell),
  );
  const square = element("details", { className: "square", id: `evidence-${cell.position}` }, summary);
  summary.addEventListener("click", () => {
    fillSquare(square, cell, filter);
    noteOpenCell(square.open ? null : cell);
  });
  return square;
}

function drawList(rows, filter) {
  byId("list").replaceChildren(...rows.flat().map((cell) => drawSquare(cell, filter)));
  byId("list").previousElementSibling.hidden = !rows.length;
}

// Opens a cell's evidence, also if the filter or the length of the list leaves the cell out.
async function reveal(cell, filter) {
  let square = byId(`evidence-${cell.position}`);
  if (!square) {
    square = drawSquare(cell, filter);
    byId("list").prepend(square);
  }
  square.open = true;
  await fillSquare(square, cell, filter);
  square.querySelector("summary").focus({ preventScroll: true });
  square.scrollIntoView();
}
