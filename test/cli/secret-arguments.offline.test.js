import { expect, test } from 'vitest';
import { captureFile } from '../../dist/samples/capture.js';
import { temporaryDirectory, waitgraph } from '../support/cli.js';

const HOOK = 'https://hooks.invalid/services/s3cretA/s3cretB?k=s3cretC';
const SHOWN = 'https://hooks.invalid/***';
const RECORDING = captureFile('row-lock');

/** Each is refused before anything is connected to. With nothing on the PATH or in PGHOST, nothing could be. */
function run(args) {
  const cwd = temporaryDirectory();
  return waitgraph(args, { PATH: cwd, PGHOST: cwd }, { cwd });
}

test.for([
  [['watch', `--webhok=${HOOK}`], "unknown option '--webhok=***'"],
  [['watch', '--webhok', HOOK], "unknown option '--webhok'\n(Did you mean --webhook?)"],
  [['watch', `--webhook ${HOOK}`], "unknown option '--webhook***'"],
  [['wach', `--webhook=${HOOK}`], "unknown option '--webhook=***'"],
  [['snapshot', "--pw=it'\ns3cret"], "unknown option '--pw=***'"],
  [['snapshot', '-Ws3cret'], "unknown option '-W***'"],
  [['snapshot', '-W', 's3cret'], "unknown option '-W'"],
  [['watch', '--metrics', HOOK], "'--metrics <[host:]port>' argument is invalid. Write it like 9464"],
  [['watch', '--format=s3cret'], 'Allowed choices are text, json'],
  [['why', HOOK], 'The pid comes first'],
  [['replay', RECORDING, HOOK], 'too many arguments'],
  [['watch', HOOK], 'a connection URI must start with postgresql://'],
  [['snapshot', '--host', HOOK.split('?')[0]], "'--host <name>' argument is invalid"],
  [['watch', '--guard', HOOK], `cannot read ${SHOWN}: ENOENT`],
  [['record', `-o${HOOK}`], `cannot write ${SHOWN}: no such file`],
  [['report', HOOK], `cannot read ${SHOWN}: no such file`],
  [['report', HOOK.replace('https://', '')], 'cannot read hooks.invalid/***: no such file'],
  [['report', 'https://hooks.invalid?s3cret'], `cannot read ${SHOWN}: no such file`],
  [['report', 'https://hooks.invalid/s3cretA@s3cretB/s3cretC'], 'cannot read https://***/***: no such file'],
  [['report', RECORDING, `--since=${HOOK}`], `cannot read the time "${SHOWN}"`],
  [['plan', 'postgresql://ann:s3cret/ s3cret@db/shop'], 'cannot read postgresql://***/***: ENOENT'],
  [['snapshot', '--host', `https://ann@hooks.invalid/s3cret,${HOOK}`], "'--host <name>' argument is invalid"],
  [['plan', 'https://ann:s3cret@hooks.invalid/s3cret'], 'cannot read https://***/***: ENOENT'],
  [['locks', 'https://ann:s3cret@hooks.invalid:8443/s3cret'], '"https://***/***" is not a lock mode'],
  [['report', 'host=db password=s3cret'], 'cannot read (a value with a password): no such file'],
  [['report', 'logs/night.log'], 'cannot read logs/night.log: no such file'],
])('%j is refused by name, with no secret', async ([args, words]) => {
  const { status, stdout, stderr } = await run(args);
  expect(stdout + stderr).not.toContain('s3cret');
  expect(stderr).toContain(words);
  expect(status).not.toBe(0);
});
