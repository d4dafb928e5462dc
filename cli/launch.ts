#!/usr/bin/env node
/** Starts the bundled command from bytecode that the build made, since compiling it takes longer than a snapshot's own work. */
import { existsSync, readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { Script } from 'node:vm';
import { COMMAND_BYTECODE, installedFile } from '../agent/installed.js';

type Bundle = (
  filename: string,
  require: NodeJS.Require,
  importModule: (name: string) => Promise<unknown>,
) => void;

const filename = installedFile('dist/bin/command.js');
const bytecode = installedFile(COMMAND_BYTECODE);
const script = new Script(readFileSync(filename, 'utf8'), {
  filename,
  cachedData: existsSync(bytecode) ? readFileSync(bytecode) : undefined,
});
(script.runInThisContext() as Bundle)(filename, createRequire(filename), (name) => import(name));
