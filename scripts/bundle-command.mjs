/**
 * Node parses all of a file before it runs any, so the command is two files: what the entry imports at once, and what
 * only `import()` reaches. esbuild's own splitting would make 165 files, which load slower than one.
 */
import { dirname, join, relative, resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { build } from 'esbuild';

const LATER_FILE = 'later.cjs';
const quoted = JSON.stringify;

/** Gives an import the text that `textOf` returns for the file that it names, if any. */
const replacing = (inputs, textOf) => ({
  name: 'replacing',
  setup(bundler) {
    bundler.onResolve({ filter: /./, namespace: 'file' }, async ({ importer, path: written }) => {
      const { path } = inputs[relative('.', importer)]?.imports.find((one) => one.original === written) ?? {};
      const text = path && (await textOf(path));
      return text ? { path, namespace: 'replaced', pluginData: text } : undefined;
    });
    bundler.onLoad({ filter: /./, namespace: 'replaced' }, ({ pluginData }) => ({
      contents: pluginData,
      resolveDir: '.',
    }));
  },
});

export async function bundleCommand(entry, outfile, options) {
  const { inputs } = (await build({ ...options, entryPoints: [entry], write: false, metafile: true }))
    .metafile;
  const importsOf = (path) => inputs[path].imports.filter(({ external }) => !external);
  const first = new Set([entry]);
  for (const path of first)
    for (const one of importsOf(path)) if (one.kind !== 'dynamic-import') first.add(one.path);
  const crossingFrom = (isFirst) => [
    ...new Set(
      Object.keys(inputs)
        .filter((path) => first.has(path) === isFirst)
        .flatMap((path) => importsOf(path).map((one) => one.path))
        .filter((path) => first.has(path) !== isFirst),
    ),
  ];
  const [later, shared] = [crossingFrom(true), crossingFrom(false)];

  // A module is in one file only, so that its classes and state exist once. The first file lends its own to the other.
  const lent = shared.map((path, index) => `import * as m${index} from ${quoted(resolve(path))};`);
  const borrowed = async (path) => {
    const names = Object.keys(await import(pathToFileURL(path)));
    return `const { ${names.map((name) => `${name}: _${name}`)} } = lent[${shared.indexOf(path)}];
      export { ${names.map((name) => `_${name} as ${name}`)} };`;
  };
  const loaded = (path) => `${lent.join('')}
    module.exports = require('./${LATER_FILE}').load(${later.indexOf(path)}, [${shared.map((_, index) => `m${index}`)}]);`;
  await build({
    ...options,
    entryPoints: [entry],
    outfile,
    external: [...options.external, `./${LATER_FILE}`],
    plugins: [replacing(inputs, (path) => later.includes(path) && loaded(path))],
  });
  await build({
    ...options,
    stdin: {
      contents: `const modules = [${later.map((path) => `() => require(${quoted(resolve(path))})`)}];
        exports.load = (index, given) => ((lent = given), modules[index]());`,
      resolveDir: '.',
    },
    banner: { js: `${options.banner.js} let lent;` },
    outfile: join(dirname(outfile), LATER_FILE),
    plugins: [replacing(inputs, (path) => shared.includes(path) && borrowed(path))],
  });
}
