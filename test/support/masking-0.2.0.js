/** How 0.2.0 masked what it recorded with --keep-literals, faults included. It must not be changed. */
function maskConnectionPasswords(text) {
  return text
    .replace(/(:\/+[^\s:/@]{0,128}:)\S{1,1024}@/g, '$1***@')
    .replace(/(postgres(?:ql)?:\/+[^\s:/@]{0,128}:)(?!\d+(?:[/?,'"]|$))[^\s@]+$/g, '$1***')
    .replace(/(password\s*=\s*)(?:''(?:\\.|[^'\\])+(?:''|$)|'(?:\\.|[^'\\])*(?:'|$)|[^\s'"]+)/gi, '$1***');
}

const PATTERNS = [
  ['comment', /--[^\n\r]*/y],
  ['string', /[eE]'(?:[^'\\]|\\.|''|'\s*\n\s*')*'(?!')/sy],
  ['string', /(?:[uU]&|[bBxXnN])?'(?:[^'\\]|\\[^']|'')*'(?!')/sy],
  ['other', /"(?:[^"']|"")*"/y],
  ['unreadable', /(?:[eE]?'|").*/sy],
  ['other', /\$\d+|[A-Za-z_\u0080-\uffff][\w$\u0080-\uffff]*/y],
  ['number', /(?:\d|\.\d)(?:[eE][+-]\d|[\w.])*/y],
];
const DOLLAR_QUOTE = /\$(?:[A-Za-z_\u0080-\uffff][\w\u0080-\uffff]*)?\$/y;
function matchAt(pattern, text, at) {
  pattern.lastIndex = at;
  return pattern.exec(text)?.[0];
}
function tokenAt(sql, at) {
  if (sql.startsWith('/*', at)) {
    let depth = 0;
    const marks = /\/\*|\*\//g;
    marks.lastIndex = at;
    for (let mark = marks.exec(sql); mark; mark = marks.exec(sql)) {
      depth += mark[0] === '/*' ? 1 : -1;
      if (depth === 0) return { kind: 'comment', text: sql.slice(at, marks.lastIndex) };
    }
    return { kind: 'comment', text: sql.slice(at) };
  }
  const quote = matchAt(DOLLAR_QUOTE, sql, at);
  if (quote) {
    const end = sql.indexOf(quote, at + quote.length);
    return { kind: 'string', text: sql.slice(at, end < 0 ? void 0 : end + quote.length) };
  }
  for (const [kind, pattern] of PATTERNS) {
    const text = matchAt(pattern, sql, at);
    if (text) return { kind, text };
  }
  return { kind: 'other', text: sql[at] };
}
function* tokens(sql) {
  for (let at = 0; at < sql.length;) {
    const token = tokenAt(sql, at);
    at += token.text.length;
    yield token;
  }
}
const NESTED_PASSWORD = /(\bpassword\s+)(?:e?''(?:[^']|'{4})+(?:''|$)|e?'(?:[^'\\]|\\.?|'')+(?:'|$))/gis;
const MAY_HOLD_PASSWORD = /password|:\//i;
function maskPasswords(sql) {
  if (!MAY_HOLD_PASSWORD.test(sql)) return sql;
  let masked = '';
  let expectsPassword = false;
  for (const { kind, text } of tokens(sql)) {
    if (kind === 'other') masked += text;
    else if (expectsPassword && kind !== 'comment') masked += "'***'";
    else masked += maskConnectionPasswords(text).replace(NESTED_PASSWORD, "$1'***'");
    if (kind !== 'comment' && !/^[\s=]$/.test(text)) expectsPassword = /^"?password"?$/i.test(text);
  }
  return masked;
}
export { maskPasswords };
