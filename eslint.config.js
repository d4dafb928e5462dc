import js from '@eslint/js';
import importX, { createNodeResolver } from 'eslint-plugin-import-x';
import globals from 'globals';
import typescript from 'typescript-eslint';

/** Each folder may import only from those before it. */
const LAYERS = ['agent', 'collector', 'tui', 'samples', 'cli'];
const COLLECTOR = [
  ...['text', 'graph', 'engines', 'lock-levels', 'plans', 'advice', 'notices', 'verdict'],
  ...[
    'activity',
    'stacks',
    'tracing',
    'tracker',
    'recording',
    'watch',
    'guard',
    'telemetry',
    'logs',
    'report',
    'rehearsal',
  ],
].map((folder) => `collector/${folder}`);

/** The core asks an engine through the files that lie directly in `collector/engines/`. */
const CORE = {
  target: ['graph', 'advice', 'notices', 'verdict', 'activity', 'tracker', 'watch', 'guard'].map(
    (folder) => `collector/${folder}`,
  ),
  from: ['collector/engines/*/**', 'agent/engines/*/**'],
  message: 'The core knows no engine: ask rulesOf(instance).',
};

const oneWay = (folders) =>
  folders.slice(0, -1).map((target, index) => ({ target, from: folders.slice(index + 1) }));

export default typescript.config(
  { ignores: ['dist'] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node }, rules: { eqeqeq: 'error' } },
  {
    files: ['**/*.ts', '**/*.tsx'],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    plugins: { 'import-x': importX },
    settings: {
      'import-x/extensions': ['.ts', '.tsx'],
      'import-x/resolver-next': [createNodeResolver({ extensionAlias: { '.js': ['.ts', '.tsx', '.js'] } })],
    },
    rules: {
      'import-x/no-restricted-paths': ['error', { zones: [...oneWay(LAYERS), ...oneWay(COLLECTOR), CORE] }],
      'import-x/no-cycle': ['error', { includeTypes: true, ignoreExternal: true }],
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
    },
  },
  {
    files: ['**/*.ts', '**/*.tsx'],
    ignores: ['agent/engines/{postgresql,greenplum,citus,pgbouncer,mariadb}/**', 'samples/**'],
    rules: {
      'no-restricted-imports': [
        'error',
        { patterns: [{ regex: '^(pg|mysql2(/.*)?)$', message: 'Transport belongs to an engine.' }] },
      ],
    },
  },
);
