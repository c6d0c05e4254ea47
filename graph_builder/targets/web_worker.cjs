// The process of node that web_session.py talks to. It loads models in onnxruntime-web, and runs them.
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const { createRequire } = require("node:module");

const ARRAYS = {
  bool: Uint8Array,
  int8: Int8Array,
  uint8: Uint8Array,
  int16: Int16Array,
  uint16: Uint16Array,
  int32: Int32Array,
  uint32: Uint32Array,
  int64: BigInt64Array,
  uint64: BigUint64Array,
  float16: globalThis.Float16Array ?? Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
};
const sessions = new Map();
let ort;

function read(size) {
  const bytes = new Uint8Array(size);
  for (let done = 0; done < size; ) {
    const count = fs.readSync(0, bytes, done, Math.min(size - done, 2 ** 30));
    if (count === 0) process.exit(); // Python has ended
    done += count;
  }
  return bytes;
}

function write(bytes) {
  for (let done = 0; done < bytes.length; ) {
    done += fs.writeSync(1, bytes, done, Math.min(bytes.length - done, 2 ** 30));
  }
}

// The package as a script in the current folder would find it.
function runtime() {
  if (!ort) {
    ort = createRequire(path.resolve("script.js"))("onnxruntime-web");
    ort.env.wasm.numThreads = 1;
    ort.env.logLevel = "fatal";
  }
  return ort;
}

async function load(request, buffers) {
  const options = {
    executionProviders: ["wasm"],
    graphOptimizationLevel: request.optimized ? "all" : "disabled",
    logSeverityLevel: 4,
    externalData: Object.entries(request.files ?? {}).map(([path, file]) => ({ path, data: fs.readFileSync(file) })),
  };
  const model = request.path ? fs.readFileSync(request.path) : buffers[0];
  sessions.set(request.session, await runtime().InferenceSession.create(model, options));
  return {};
}

async function run(request, buffers, results) {
  const session = sessions.get(request.session);
  const feeds = request.feeds.map(({ name, type, shape, strings, buffer }) => {
    // The package would ignore such a feed.
    if (!session.inputNames.includes(name)) throw new Error(`'${name}' is no input, or one with a default.`);
    return [name, new ort.Tensor(type, strings ?? new (arrayOf(type))(buffers[buffer].buffer), shape)];
  });
  const values = await session.run(Object.fromEntries(feeds));
  const outputs = session.outputNames.map((name) => {
    const { type, dims: shape, data } = values[name];
    if (type === "string") return { type, shape, strings: data };
    arrayOf(type);
    return { type, shape, buffer: results.push(new Uint8Array(data.buffer, data.byteOffset, data.byteLength)) - 1 };
  });
  return { outputs };
}

function arrayOf(type) {
  if (!ARRAYS[type]) throw new Error(`JavaScript has no array of ${type}.`);
  return ARRAYS[type];
}

function failure(error) {
  const missing = error?.code === "MODULE_NOT_FOUND";
  // A trap, or an exception of C++ that gets out, leaves the runtime's memory in any state.
  const crashed = error instanceof WebAssembly.RuntimeError || !(error instanceof Error);
  const reason = error?.message ?? String(error);
  return { error: crashed ? `it crashed: ${reason}` : reason, missing, fatal: missing || crashed };
}

async function serve() {
  for (;;) {
    const request = JSON.parse(Buffer.from(read(Buffer.from(read(4)).readUInt32LE())).toString());
    const buffers = request.sizes.map(read);
    const results = [];
    let reply;
    try {
      for (const number of request.released) {
        await sessions.get(number).release();
        sessions.delete(number);
      }
      reply = await { load, run }[request.kind](request, buffers, results);
    } catch (error) {
      reply = failure(error);
    }
    write(Buffer.from(`\nreply:${JSON.stringify({ ...reply, sizes: results.map((each) => each.length) })}\n`));
    results.forEach(write);
  }
}

console.log = console.info = console.error; // a stream on stdout would make it non-blocking
serve();
