#!/usr/bin/env node
/** Starts the bundled command from bytecode that the build made, since compiling it takes longer than a snapshot's own work. */
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { Script } from 'node:vm';
import { installedFile } from '../agent/installed.js';

type Bundle = (
  filename: string,
  require: NodeJS.Require,
  importModule: (name: string) => Promise<unknown>,
) => void;

const filename = installedFile('dist/bin/command.js');
// V8 ignores bytecode from another version of itself, and compiles the source.
const script = new Script(readFileSync(filename, 'utf8'), {
  filename,
  cachedData: readFileSync(`${filename}.cache`),
});
(script.runInThisContext() as Bundle)(filename, createRequire(filename), (name) => import(name));
