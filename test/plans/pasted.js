const lines = (change) => (text) => text.trimEnd().split('\n').map(change).join('\n') + '\n';
const widthOf = (text) => Math.max(...text.split('\n').map((line) => line.length));

/** As psql prints it: text has a row for each line, and JSON is one row with continuation marks. */
function psql(text, { border = false, mark = '+', bar = '|' } = {}) {
  const rows = text.trimEnd().split('\n');
  const [width, isJson] = [widthOf(text), text.startsWith('[')];
  const framed = (row, end = ' ') =>
    border ? `${bar} ${row.padEnd(width)}${end}${bar}` : ` ${row.padEnd(width)}${end}`;
  const rule = border ? `+${'-'.repeat(width + 2)}+` : '-'.repeat(width + 2);
  const body = rows.map((row, index) => framed(row, isJson && index < rows.length - 1 ? mark : ' '));
  const count = isJson ? '(1 row)' : `(${rows.length} rows)`;
  return [border && rule, framed('     QUERY PLAN'), rule, ...body, border && rule, count, ' ']
    .filter(Boolean)
    .join('\n');
}

function wrapAt(width, text, end = '', start = '') {
  return lines((line) => {
    const cut = end ? width : line.lastIndexOf(' ', width);
    return line.length > width && cut > line.search(/\S/)
      ? `${line.slice(0, cut)}${end}\n${start}${line.slice(end ? cut : cut + 1)}`
      : line;
  })(text);
}

const csv = (cell) => `"${cell.replaceAll('"', '""')}"`;

/** The forms in which a plan reaches us. */
export const PASTED = {
  psql,
  'psql with borders': (text) => psql(text, { border: true }),
  'psql with Unicode lines': (text) =>
    psql(text, { border: true, mark: '↵', bar: '│' }).replace(/-{3,}/g, (rule) => '─'.repeat(rule.length)),
  'psql expanded': (text) =>
    text.startsWith('[')
      ? `-[ RECORD 1 ]---\n${lines((line, index) => `${index ? ' '.repeat(10) : 'QUERY PLAN'} | ${line}  +`)(text)}`
      : lines((line, index) => `-[ RECORD ${index + 1} ]---\nQUERY PLAN | ${line}`)(text),
  'psql wrapped': (text) => wrapAt(70, lines((line) => ` ${line}`)(text), '.', '.'),
  'a whole session': (text) => `db=# explain\ndb-# select 1;\n${psql(text)}\nTime: 3.1 ms\ndb=# `,
  'CSV or pgAdmin': (text) => `"QUERY PLAN"\n${text.startsWith('[') ? csv(text) : lines(csv)(text)}`,
  'no costs': (text) => text.replace(/ {2}\(cost=.*\)/g, ''),
  ANALYZE: (text) =>
    text.startsWith('[')
      ? text
      : `${text.replace(/(width=\d+\))/g, '$1 (actual time=0.1..0.2 rows=1 loops=1)')}Planning time: 1 ms\n  (slice0)    Executor memory: 89K bytes.\nExecution time: 2 ms\n`,
  CRLF: (text) => psql(text).replaceAll('\n', '\r\n'),
  'double spacing': (text) => text.replaceAll('\n', '\n\n'),
  indented: lines((line) => `    ${line}`),
  'indented, with the first line trimmed': (text) => lines((line) => `    ${line}`)(text).trim(),
  'indented with a tab': lines((line) => `\t${line}`),
  'spaces turned into tabs': (text) => text.replace(/^( {8})+/gm, (spaces) => '\t'.repeat(spaces.length / 8)),
  'non-breaking spaces': (text) => text.replaceAll('  ', '\u00a0 '),
  'quoted twice in a mail': (text) =>
    `On Monday you wrote:\n${lines((line) => `> > ${line}`)(psql(text))}\nThanks`,
  'wrapped by a mail': (text) => wrapAt(72, text),
  'a SQL comment': (text) => lines((line) => `-- ${line}`)(psql(text)),
  'a ticket': (text) => `Update on the hang\nResult\n{code}\n${text}{code}\nLimit\n`,
  coloured: lines((line) => `\x1b[32m${line}\x1b[0m`),
  Markdown: (text) => `It hangs:\n\`\`\`\n${text}\`\`\`\n`,
};
