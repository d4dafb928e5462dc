import js from '@eslint/js';
import importX, { createNodeResolver } from 'eslint-plugin-import-x';
import globals from 'globals';
import typescript from 'typescript-eslint';

const layers = ['agent', 'collector', 'tui', 'cli'];

/** Imports point one way: cli → tui → collector → agent. */
const layering = layers.slice(0, -1).map((layer, index) => ({
  files: [`${layer}/**`],
  rules: {
    'no-restricted-imports': [
      'error',
      { patterns: [...layers.slice(index + 1), 'samples'].map((above) => `**/${above}/**`) },
    ],
  },
}));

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
      'import-x/no-cycle': ['error', { includeTypes: true, ignoreExternal: true }],
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
    },
  },
  layering,
);
