// Reads the host that the user describes, and looks it up in the data.
// No rule of fit is here: pick/reach.py has worked out which hosts each certificate holds on.
const gpuFacts = data.gpus;
const offersByFramework = new Map(Object.entries(data.offers));

class TypingMistake extends Error {}

const matchesWhole = (pattern, text) => text.match(new RegExp(`^(?:${pattern})$`));
const contains = (pattern, text) => new RegExp(pattern).test(text);
const asWord = (pattern) => new RegExp(`\\b${pattern}\\b`, "g");
const literal = (text) => text.replace(/[^\w ]/g, "\\$&");

// Returns the arch of the one product that the name holds, or undefined.
function archOfProduct(name) {
  let words = name.replace(new RegExp(gpuFacts.wordBreak, "g"), " ");
  if (matchesWhole(gpuFacts.machineType, name) || contains(gpuFacts.otherVendor, words)) return;
  const allWords = words;
  const archsIn = (patternsByArch, toPattern) => {
    const archs = new Set();
    for (const [arch, patterns] of Object.entries(patternsByArch)) {
      for (const pattern of patterns.map(toPattern).map(asWord)) {
        if (allWords.match(pattern)) archs.add(Number(arch));
        words = words.replace(pattern, " ");
      }
    }
    return [...archs];
  };
  const bundled = archsIn(gpuFacts.products, String);
  const added = archsIn(gpuFacts.addedProducts, literal);
  const archs = bundled.length ? bundled : added;
  if (archs.length === 1 && !contains(gpuFacts.likeAModel, words)) return archs[0];
}

function readArch(text) {
  const name = text.toLowerCase();
  const number = matchesWhole(gpuFacts.number, name);
  const arch = number ? Number(number[1] + number[2]) : archOfProduct(name);
  if (arch in gpuFacts.products || arch in data.columns) return arch;
  throw new TypingMistake(`“${text}” is not one known GPU. Try a name such as A100, or a compute capability such as 8.0.`);
}

// Returns three numbers. A driver given as 535 means any driver of that branch, so the newest.
function readDriver(text) {
  const version = text.match(/^r?(\d{3,4}(?:\.\d+){0,2})\.?$/i);
  if (text && !version) throw new TypingMistake(`“${text}” is not a driver version such as 535 or 535.104.05.`);
  const numbers = version ? version[1].split(".").map(Number) : [];
  return [...numbers, Infinity, Infinity, Infinity].slice(0, 3);
}

// Returns the host that the filter describes, or null if it describes none.
function readHost(filter) {
  if (!(filter.gpu || filter.driver || filter.cpu || filter.jetpack)) return null;
  const [name, ownDriver, ...rest] = filter.gpu.split("@").map((part) => part.trim());
  if (rest.length || name.includes(",")) {
    throw new TypingMistake("Name one GPU. For a host with several kinds, use imagesmith pick.");
  }
  const driverText = ownDriver || filter.driver;
  const arch = name ? readArch(name) : null;
  const words = name.toUpperCase().split(/[\s_-]+/);
  let platform = filter.cpu && `linux/${filter.cpu}`;
  if (name && !platform) {
    const isArm = contains(gpuFacts.withGrace, name.toLowerCase()) || gpuFacts.jetsonArchs.includes(arch);
    platform = isArm ? gpuFacts.armPlatform : gpuFacts.usualPlatform;
  }
  return {
    arch,
    platform,
    driverText,
    driver: readDriver(driverText),
    isDataCentre: gpuFacts.dataCentreModels.some((model) => words.includes(model.toUpperCase())),
    jetpack: filter.jetpack,
  };
}

function isBefore(driver, other) {
  const at = driver.findIndex((number, index) => number !== other[index]);
  return at >= 0 && driver[at] < other[at];
}

function isWithin(reach, host) {
  if (host.arch && host.arch !== reach.arch) return false;
  if (host.platform && host.platform !== reach.platform) return false;
  if (reach.wrong_jetpacks.includes(host.jetpack)) return false;
  const ranges = host.isDataCentre ? reach.data_centre_drivers : reach.drivers;
  return ranges.some(([oldest, before]) => !isBefore(host.driver, oldest) && (!before || isBefore(host.driver, before)));
}

// Maps the position of each cell that fits the host to its reach, in the order that `pick` prefers.
function offersFor(host, framework) {
  const offers = new Map();
  for (const [reachPosition, cellPositions] of offersByFramework.get(framework) ?? []) {
    const reach = data.reaches[reachPosition];
    if (!isWithin(reach, host)) continue;
    for (const position of cellPositions) offers.set(position, reach);
  }
  return offers;
}

function describeHost(host) {
  let text = host.arch ? `sm_${host.arch}` : "some GPU";
  if (host.platform) text += ` on ${host.platform}`;
  if (host.driverText) text += ` with driver ${host.driverText}`;
  if (host.jetpack) text += ` with JetPack ${host.jetpack}`;
  return text;
}
