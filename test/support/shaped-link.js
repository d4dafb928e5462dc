import { once } from 'node:events';
import { connect, createServer } from 'node:net';

/** Passes one direction on, as a link of this speed and delay would. */
function shape(from, to, link) {
  const { bitsPerSecond = Infinity, roundTripMillis = 0 } = link;
  let freeAt = 0;
  let sent = Promise.resolve();
  const until = (time) => new Promise((resolve) => setTimeout(resolve, time - performance.now()));
  const deliver = (time, act) => (sent = sent.then(() => until(time + roundTripMillis / 2)).then(act));
  from.on('data', (bytes) => {
    link.bytes = (link.bytes ?? 0) + bytes.length;
    freeAt = Math.max(freeAt, performance.now()) + (bytes.length * 8000) / bitsPerSecond;
    deliver(freeAt, () => to.write(bytes));
    from.pause();
    void until(freeAt).then(() => from.resume());
  });
  from.on('close', () => deliver(Math.max(freeAt, performance.now()), () => to.end()));
  from.on('error', () => from.destroy());
}

/** Runs `work` with a URI that reaches the stage's server through a slow link on loopback, which counts its `bytes`. */
export async function throughLink(stage, link, work) {
  const proxy = createServer({ noDelay: true }, (near) => {
    const far = connect({ port: stage.server.port, host: '127.0.0.1', noDelay: true });
    shape(near, far, link);
    shape(far, near, link);
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  try {
    return await work(stage.uri.replace(`:${stage.server.port}`, `:${proxy.address().port}`));
  } finally {
    proxy.close();
  }
}
