import { remember } from '../../../collections.js';

const LABELS: Record<string, string> = {
  EUC_JP: 'euc-jp',
  EUC_JIS_2004: 'euc-jp',
  EUC_CN: 'gbk',
  EUC_KR: 'euc-kr',
  KOI8R: 'koi8-r',
  KOI8U: 'koi8-u',
  WIN866: 'ibm866',
  LATIN1: 'iso-8859-1',
  LATIN2: 'iso-8859-2',
  LATIN3: 'iso-8859-3',
  LATIN4: 'iso-8859-4',
  LATIN5: 'iso-8859-9',
  LATIN6: 'iso-8859-10',
  LATIN7: 'iso-8859-13',
  LATIN8: 'iso-8859-14',
  LATIN9: 'iso-8859-15',
};

const decoders = new Map<string, InstanceType<typeof TextDecoder>>();

function labelOf(encoding: string): string {
  if (encoding.startsWith('WIN')) return `windows-${encoding.slice(3)}`;
  return encoding.startsWith('ISO_8859_') ? `iso-8859-${encoding.slice(9)}` : 'utf-8';
}

/** Text stays in the encoding of the database that wrote it, whichever database reads it. */
export function decodeText(bytes: Buffer, encoding = 'UTF8'): string {
  return remember(decoders, encoding, () => new TextDecoder(LABELS[encoding] ?? labelOf(encoding))).decode(
    bytes,
  );
}
