// The Node half of huggingface_js.py. Each line of input is [method, ...arguments], and gets one line in answer.
const fs = require("node:fs");
const path = require("node:path");
const readline = require("node:readline");
const { Template } = require("@huggingface/jinja");
const { Tokenizer } = require("@huggingface/tokenizers");

let folder, loaded;

function json(...parts) {
  const file = path.join(...parts);
  return fs.existsSync(file) ? JSON.parse(fs.readFileSync(file, "utf8").replace(/^\uFEFF/, "")) : {};
}

// The tokenizer is loaded on first use, since that takes seconds and rendering a template does not need it.
function tokenizer() {
  return (loaded ??= new Tokenizer(json(folder, "tokenizer.json"), json(folder, "tokenizer_config.json")));
}

const methods = {
  open(modelFolder, clock) {
    folder = modelFolder;
    // A template that prints the date gets the same fixed time as in Python.
    globalThis.Date = class extends Date {
      constructor(...time) {
        super(...(time.length ? time : [clock]));
      }
    };
    return null;
  },
  encode(texts, wrap) {
    return texts.map((text) => {
      const { ids, tokens } = tokenizer().encode(text, { add_special_tokens: wrap });
      const missing = ids.findIndex((id) => !Number.isInteger(id));
      if (missing >= 0) throw new Error(`it gives no id for the piece ${JSON.stringify(tokens[missing])}`);
      return ids;
    });
  },
  // The library refuses an empty list. By default it also removes some spaces, which is the caller's choice.
  decode(sequences, skip) {
    const options = { skip_special_tokens: skip, clean_up_tokenization_spaces: false };
    return sequences.map((ids) => (ids.length ? tokenizer().decode(ids, options) : ""));
  },
  render(source, variables, limit) {
    const text = new Template(source).render(variables);
    if (text.length > limit) throw new Error(`the output is over the limit of ${limit} characters`);
    return text;
  },
};

function answer(line) {
  try {
    const [method, ...args] = JSON.parse(line);
    return { result: methods[method](...args) };
  } catch (error) {
    // A TypeError or ReferenceError that is thrown in this file is our bug, and not the engine's.
    const raisedAt = error.stack?.split("\n").find((frame) => frame.startsWith("    at ")) ?? "";
    const isMistake = error instanceof TypeError || error instanceof ReferenceError;
    return { error: error.message, ours: isMistake && raisedAt.includes(__filename) };
  }
}

if (process.argv[2] === "--version") {
  // Neither package exports its package.json.
  const version = (name) => json(require.resolve(`@huggingface/${name}`), "../../package.json").version;
  console.log(["jinja", "tokenizers"].map((name) => `${name} ${version(name)}`).join(", "));
} else if (process.argv[2] === "--files") {
  const packages = ["jinja", "tokenizers"].map((name) => require.resolve(`@huggingface/${name}`));
  console.log([process.execPath, ...packages].join("\n"));
} else {
  console.log = console.error; // standard output is for answers alone
  const reply = (line) => process.stdout.write(`${JSON.stringify(answer(line))}\n`);
  readline.createInterface({ input: process.stdin }).on("line", reply);
}
