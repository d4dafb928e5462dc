import { z } from 'zod';

/** Above the most that a server allows: 1 MB of query text, and 262,143 connections. */
const MAX_TEXT = 4 << 20;
const MAX_ITEMS = 1 << 22;
/** The range of a Date. */
const MAX_TIME = 8.64e15 / 2;

export const text = z.string().max(MAX_TEXT);
export const whole = z.number().int();
/** A moment or a duration, either of which may be added to a date. */
export const time = z.number().min(-MAX_TIME).max(MAX_TIME);
export const list = <T extends z.ZodType>(item: T): z.ZodArray<T> => z.array(item).max(MAX_ITEMS);
