/** An action whose code is loaded only when its command runs, which keeps start-up short. */
export const lazily =
  <Args extends unknown[]>(load: () => Promise<(...args: Args) => void | Promise<void>>) =>
  async (...args: Args): Promise<void> =>
    (await load())(...args);
