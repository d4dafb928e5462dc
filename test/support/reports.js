import { Recording } from '../../dist/collector/recording/reader.js';
import { assembleReport } from '../../dist/collector/report/assemble.js';
import { queryShower } from '../../dist/collector/text/redact.js';
import { postMortemJson } from '../../dist/tui/reports/post-mortem-json.js';

/** The JSON report on these recordings and logs. */
export async function reportShowing(keepLiterals, paths) {
  const isRecording = (path) => path.endsWith('.wgr');
  const recordings = paths.filter(isRecording).map((path) => new Recording(path));
  const logs = paths.filter((path) => !isRecording(path));
  try {
    return JSON.parse(
      postMortemJson(await assembleReport(recordings, logs, { showQuery: queryShower(keepLiterals) })),
    );
  } finally {
    for (const recording of recordings) recording.close();
  }
}

export const reportOn = (...paths) => reportShowing(false, paths);
