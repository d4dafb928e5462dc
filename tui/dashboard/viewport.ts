/** The columns at the left of every row, for the mark of the selection. */
export const GUTTER = 2;

/** How far the list or panel on the screen can move, which only its layout knows. */
export interface Viewport {
  pageRows: number;
  maxScroll: number;
}
