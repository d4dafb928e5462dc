import { guard } from './guardian.js';

await guard();
