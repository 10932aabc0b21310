// Checks one entry by docs/reference/format.md, with WebCrypto. Nothing that the server says is taken on trust.

const encode = (text) => new TextEncoder().encode(text);
const decode = (bytes) => new TextDecoder("utf-8", { fatal: true }).decode(bytes);
const unbase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
const hex = (bytes) => [...bytes].map((byte) => byte.toString(16).padStart(2, "0")).join("");
const joined = (...parts) => Uint8Array.from(parts.flatMap((part) => [...part]));
const hash = async (...parts) => new Uint8Array(await crypto.subtle.digest("SHA-256", joined(...parts)));

function need(condition, problem) {
  if (!condition) throw new Error(problem);
}

export async function canCheck() {
  try {
    return Boolean(await crypto.subtle.generateKey("Ed25519", false, ["sign", "verify"]));
  } catch {
    return false;
  }
}

export async function parseKey(text) {
  const [, name, id, encoded] = /^([^\s+]+)\+([0-9a-f]{8})\+([A-Za-z0-9+/]{44})$/.exec(text) ?? [];
  need(name, "A verifier key has the form NAME+8 hex digits+BASE64.");
  const typed = unbase64(encoded);
  need(typed[0] === 1 && hex(await hash(encode(`${name}\n`), typed)).startsWith(id), "That key has a typing error.");
  const key = await crypto.subtle.importKey("raw", typed.slice(1), "Ed25519", false, ["verify"]);
  return { text, name, id, verifies: (message, signature) => crypto.subtle.verify("Ed25519", key, signature, message) };
}

function parseEntry(encoded) {
  try {
    const bytes = unbase64(encoded);
    const [, signature] = /^\{"event":\{.*\},"sig":"([A-Za-z0-9+/]{86}==)"\}$/s.exec(decode(bytes));
    const body = bytes.slice(9, -98);
    const signed = joined(encode("counterfoil/event/v1\n"), body);
    return { event: JSON.parse(decode(body)), isSignedBy: (key) => key.verifies(signed, unbase64(signature)) };
  } catch {
    throw new Error("An entry is missing, or is not an event followed by a signature.");
  }
}

async function keyHistory(entries) {
  const history = [];
  for (const { event, isSignedBy } of entries.map(parseEntry)) {
    const key = await parseKey(event.data.verifier_key);
    const before = history.at(-1);
    const inOrder = before
      ? event.type === "log.key_rotated" && event.seq > before.seq && key.name === before.key.name
      : event.type === "log.created" && event.seq === 0;
    need(inOrder && (await isSignedBy(before?.key ?? key)), `The key history breaks at entry ${event.seq}.`);
    history.push({ key, seq: event.seq });
  }
  need(history.length, "There is no key history.");
  return history;
}

async function signedCheckpoint(note, key) {
  const [text, origin, size, root] = /^(.+)\n(0|[1-9][0-9]*)\n(.{44})\n(?=\n)/.exec(note) ?? [];
  need(origin === key.name, "The checkpoint is not one of this log.");
  for (const line of note.slice(text.length + 1).split("\n")) {
    const [, name, encoded] = line.split(" ");
    const signature = name === key.name && unbase64(encoded);
    if (signature && hex(signature.slice(0, 4)) === key.id && (await key.verifies(encode(text), signature.slice(4)))) {
      return { size: BigInt(size), root: hex(unbase64(root)) };
    }
  }
  throw new Error(`The checkpoint is not signed by key ${key.id}.`);
}

// RFC 9162, section 2.1.3.2.
async function isIncluded(proof, { size, root }) {
  let [position, last] = [BigInt(proof.seq), size - 1n];
  let node = await hash([0], unbase64(proof.entry));
  if (position > last) return false;
  for (const sibling of proof.path.map(unbase64)) {
    if (last === 0n || sibling.length !== 32) return false;
    if (position % 2n === 1n || position === last) {
      node = await hash([1], sibling, node);
      while (position % 2n === 0n && position > 0n) [position, last] = [position / 2n, last / 2n];
    } else {
      node = await hash([1], node, sibling);
    }
    [position, last] = [position / 2n, last / 2n];
  }
  return last === 0n && hex(node) === root;
}

// Each step has a tone (good, warn or bad) and a sentence.
export async function check(proof, pinned) {
  const steps = [];
  const step = async (work) => {
    try {
      steps.push({ tone: "good", text: await work() });
    } catch (error) {
      steps.push({ tone: "bad", text: error.message });
    }
  };
  let history, checkpoint;
  await step(async () => {
    history = await keyHistory(proof.keys);
    need(!pinned || history.some(({ key }) => key.text === pinned), "The key that you pinned is not one of this log's.");
    return "The key that you pinned is in the log's key history.";
  });
  if (!history) return steps;
  if (!pinned) steps[0] = { tone: "warn", text: `No key is pinned. This server says that the key is ${history[0].key.text}` };
  await step(async () => {
    const { event, isSignedBy } = parseEntry(proof.entry);
    const { key, seq: namedAt } = history.findLast(({ seq }) => seq < proof.seq) ?? history[0];
    need(await isSignedBy(key), `The entry's signature by key ${key.id} is wrong: it was changed after it was signed.`);
    need(event.seq === proof.seq && event.log === key.name, `This is entry ${event.seq} of ${event.log}, out of its place.`);
    return `The entry is signed by key ${key.id}${namedAt ? `, which the log changed to in event ${namedAt}` : ""}.`;
  });
  await step(async () => {
    checkpoint = await signedCheckpoint(proof.checkpoint, history.at(-1).key);
    return `The checkpoint of ${checkpoint.size.toLocaleString("en")} entries is signed by key ${history.at(-1).key.id}.`;
  });
  if (!checkpoint) return steps;
  await step(async () => {
    need(await isIncluded(proof, checkpoint), "The inclusion proof does not lead from this entry to the checkpoint.");
    return `Its inclusion proof, of ${proof.path.length} hashes, leads to that checkpoint.`;
  });
  return steps;
}
