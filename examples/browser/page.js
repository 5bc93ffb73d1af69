// Converts the numbers that a person types, and checks this browser against the CPU's answers.

const element = (id) => document.getElementById(id);

function addRow(table, cells) {
  const row = table.insertRow();
  for (const cell of cells) row.insertCell().textContent = cell;
}

function parseNumber(word) {
  const value = Number(word.replace(/^([+-]?)inf(inity)?$/i, "$1Infinity"));
  if (Number.isNaN(value) && word.toLowerCase() !== "nan") throw new Error(`"${word}" is not a number`);
  return value;
}

function codeAt(bytes, bits, index) {
  const start = Math.floor((index * bits) / 8);
  return ((bytes[start] | (bytes[start + 1] << 8)) >> ((index * bits) % 8)) & ((1 << bits) - 1);
}

async function convertTyped(device) {
  const words = element("numbers").value.split(/[\s,;[\]()]+/).filter(Boolean);
  if (words.length > exported.length) throw new Error(`at most ${exported.length} numbers fit`);
  const values = new Float32Array(exported.length);
  values.set(words.map(parseNumber));
  const target = exported.targets[element("target").selectedIndex];
  const { output, scales, state } = await runPlan(device, target.encode, { input: new Uint8Array(values.buffer) });
  const back = new Float32Array((await runPlan(device, target.decode, { input: output, scales, state })).output.buffer);
  const rows = words.map((word, index) => {
    const code = codeAt(output, target.bits, index).toString(16).toUpperCase();
    return [word, `0x${code.padStart(Math.ceil(target.bits / 4), "0")}`, back[index], (back[index] - values[index]).toPrecision(3)];
  });
  element("results").replaceChildren();
  rows.forEach((row) => addRow(element("results"), row));
  console.log(`typed: ${rows.map((row) => row.slice(0, 3).join(" ")).join("; ")}`);
}

async function runChecks(device) {
  let failed = 0;
  for (const check of exported.checks) {
    const results = await runPlan(device, check.plan, { input: check.input });
    const matches = ["output", "scales"].every((name) => check[name].every((byte, at) => results[name][at] === byte));
    addRow(element("checks"), [check.name, matches ? "same bits" : "DIFFERENT"]);
    if (!matches) failed += 1;
  }
  return `${exported.checks.length} checks, ${failed} failed`;
}

async function main() {
  const adapter = await navigator.gpu?.requestAdapter();
  if (!adapter) throw new Error("this browser has no WebGPU adapter");
  const device = await adapter.requestDevice();
  device.onuncapturederror = (event) => finish(`error: ${event.error.message}`);
  for (const { name } of exported.targets) element("target").add(new Option(name));
  // Conversions queue up, so that a slow one never overwrites a later one's result.
  let latest = Promise.resolve();
  const convert = () => {
    latest = latest.then(() => convertTyped(device)).then(() => "", (error) => error.message)
      .then((problem) => { element("problem").textContent = problem; });
    return latest;
  };
  element("target").onchange = element("numbers").oninput = convert;
  element("target").value = "nvfp4";
  await convert();
  return `${await runChecks(device)}, on ${adapter.info.vendor} ${adapter.info.architecture}`;
}

function finish(summary) {
  element("summary").textContent = summary;
  console.log(`finished: ${summary}`);
}

main().then(finish, (error) => finish(`error: ${error.message}`));
