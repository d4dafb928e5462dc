import type { Endpoint } from './endpoint-schema.js';

export const isSocket = (endpoint: Endpoint): boolean => endpoint.address.startsWith('/');
export const isLoopback = (host: string): boolean => /^(localhost|127\.[\d.]+|::1)$/.test(host);
export const labelOf = ({ host, port }: Endpoint): string =>
  `${host.includes(':') ? `[${host}]` : host}:${port}`;
