// Keeps the filter and the open cell in the address, so that a link and the Back button work.
// They go after the #, since a server may have its own use for the query.
const FIELDS = ["gpu", "driver", "cpu", "jetpack", "text", "framework", "verdict"];
const ROWS_AT_ONCE = 100;
const form = byId("filter");
const view = { filterAddress: null, rowLimit: ROWS_AT_ONCE, openCell: null, editedField: null };

function readForm() {
  return Object.fromEntries(FIELDS.map((name) => [name, form.elements[name].value.trim()]));
}

function addressOf(filter, openCell) {
  const parameters = new URLSearchParams(Object.entries(filter).filter(([, value]) => value));
  if (openCell) parameters.set("open", openCell.id);
  return `#${parameters}`;
}

function draw() {
  const filter = readForm();
  if (addressOf(filter) !== view.filterAddress) view.rowLimit = ROWS_AT_ONCE;
  view.filterAddress = addressOf(filter);
  const selection = select(filter);
  const rows = selection.rows.slice(0, view.rowLimit);
  const hasJetsons = data.reaches.some((reach) => reach.wrong_jetpacks.length);
  form.elements.jetpack.parentElement.hidden = !(hasJetsons || filter.jetpack);
  form.elements.cpu.parentElement.hidden = !(namesWithOtherCpu.size || filter.cpu);
  drawAnswer(selection, filter);
  drawGrid(rows, selection, filter);
  drawList(rows, filter);
}

function focusInGrid(cell) {
  (byId(`cell-${cell.position}`) ?? form.elements.gpu).focus();
}

function noteOpenCell(cell) {
  view.openCell = cell;
  history.replaceState(null, "", addressOf(readForm(), cell));
}

function returnToGrid(cell) {
  view.openCell = null;
  history.pushState(null, "", addressOf(readForm()));
  byId(`evidence-${cell.position}`).open = false;
  focusInGrid(cell);
}

// Fills a field from the address. A choice that this report lacks is added, and so matches nothing.
function fillField(field, value) {
  const isMissing = field.options && ![...field.options].some((option) => option.value === value);
  if (isMissing) field.append(element("option", { value }, value));
  field.value = value;
}

function followAddress() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  for (const name of FIELDS) fillField(form.elements[name], parameters.get(name) ?? "");
  view.editedField = null;
  const isSameFilter = addressOf(readForm()) === view.filterAddress;
  const hadFocus = byId("answer").contains(document.activeElement);
  if (!isSameFilter) draw();

  const id = parameters.get("open");
  const wasOpen = view.openCell;
  view.openCell = cells.find((cell) => cell.id === id);
  if (view.openCell) {
    reveal(view.openCell, readForm());
  } else if (id) {
    byId("status").textContent = `This report has no “${id}”. A later build may have replaced it.`;
    byId("answer").className = "mistake";
  } else if (wasOpen && isSameFilter) {
    byId(`evidence-${wasOpen.position}`).open = false;
    focusInGrid(wasOpen);
  } else if (hadFocus) {
    byId("grid").querySelector("a")?.focus(); // the link that had the focus is gone
  }
}

// All that is typed into one field in a row makes one step for the Back button.
function followForm(field) {
  const address = addressOf(readForm());
  if (address === view.filterAddress) return;
  const isSameStep = field === view.editedField && field instanceof HTMLInputElement;
  if (isSameStep) history.replaceState(null, "", address);
  else history.pushState(null, "", address);
  view.editedField = field;
  view.openCell = null;
  draw();
}

function clearForm() {
  form.reset();
  followForm(null);
}

function showMore() {
  const firstNewRow = view.rowLimit;
  view.rowLimit += ROWS_AT_ONCE;
  noteOpenCell(null);
  draw();
  byId("grid").tBodies[0].rows[firstNewRow].querySelector("a").focus();
}

// A link to the present address changes nothing, so no event follows it.
function followSameLink(event) {
  const link = event.target.closest("a");
  if (link?.href === location.href && !event.defaultPrevented) setTimeout(followAddress);
}

if (cells.length) {
  byId("stored").hidden = true;
  byId("app").hidden = false;
  form.addEventListener("input", (event) => followForm(event.target));
  form.addEventListener("submit", (event) => event.preventDefault());
  byId("clear").addEventListener("click", clearForm);
  byId("more").addEventListener("click", showMore);
  byId("app").addEventListener("click", followSameLink);
  copyOnClick(byId("share"), () => new URL(addressOf(readForm()), location).href);
  addEventListener("hashchange", followAddress);
  followAddress();
}
