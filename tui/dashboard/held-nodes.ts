import type { Node } from '../../collector/graph/node.js';
import type { LinkedVerdict } from '../../collector/verdict/verdict.js';

/** The processes that `waitgraph hold` keeps. */
export const heldNodes = (verdict: LinkedVerdict): Node[] =>
  verdict.nodes.filter(({ backend }) => backend?.hold);
