/** It stands alone, so that a command for another engine loads nothing else of MariaDB's. */
export const isMariadbUri = (given: string): boolean => /^\s*(mysql|mariadb):\/\//i.test(given);
