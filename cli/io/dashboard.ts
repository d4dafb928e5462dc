import type { LinkedVerdict } from '../../collector/verdict/verdict.js';
import type { DashboardOptions } from '../../tui/dashboard/run.js';

/** Ink takes half a second to import, so only the dashboard pays for it. */
export async function loadDashboard(): Promise<(options: DashboardOptions) => Promise<LinkedVerdict>> {
  // Both are read on import. React's development build keeps a record of every render,
  // and Ink draws nothing until exit when it believes that it runs in CI.
  process.env.NODE_ENV = 'production';
  delete process.env.CI;
  delete process.env.CONTINUOUS_INTEGRATION;
  const ink = await import('ink');
  const { runDashboard } = await import('../../tui/dashboard/run.js');
  return (options) => runDashboard(ink, options);
}
