import type { Node } from '../../collector/graph/node.js';
import type { Verdict } from '../../collector/verdict/verdict.js';

/** The processes that `waitgraph hold` keeps. */
export const heldNodes = (verdict: Verdict): Node[] => verdict.nodes.filter(({ backend }) => backend?.hold);
