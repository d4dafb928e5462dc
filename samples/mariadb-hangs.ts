import type { MariadbStage } from './mariadb-stage.js';
import type { Sample } from './stage.js';

export async function createTables({ admin }: MariadbStage): Promise<void> {
  await admin.query(`CREATE TABLE orders (id int PRIMARY KEY, total int, code int UNIQUE);
    INSERT INTO orders VALUES (1, 0, 1), (5, 0, 5), (9, 0, 9);
    CREATE TABLE customers (id int PRIMARY KEY, visits int);
    INSERT INTO customers VALUES (1, 0), (5, 0), (9, 0)`);
}

export const MARIADB_SAMPLES: Sample<MariadbStage>[] = [
  {
    name: 'mariadb-deadlock',
    engine: 'MariaDB',
    finding: 'deadlock',
    about: 'a cycle through a row lock and a metadata lock, which neither detector sees',
    async stage(stage) {
      await createTables(stage);
      await stage.admin.query("INSTALL SONAME 'metadata_lock_info'");
      // The demo outlasts the default of 50 s.
      const begin = ['SET innodb_lock_wait_timeout = 86400', 'BEGIN'];
      const a = await stage.session(...begin, 'UPDATE orders SET total = 10 WHERE id = 1');
      const b = await stage.session(...begin, 'SELECT * FROM customers');
      const c = await (await stage.session()).block('ALTER TABLE customers ADD note text');
      await b.block('UPDATE orders SET total = 20 WHERE id = 1');
      return { a: await a.block('SELECT * FROM customers'), b, c };
    },
  },
  {
    name: 'mariadb-alter',
    engine: 'MariaDB',
    finding: 'blocked',
    about: 'an ALTER behind an idle reader stops a table, and no view names that reader',
    async stage(stage) {
      await createTables(stage);
      const a = await stage.session('BEGIN', 'SELECT * FROM orders');
      const b = await (await stage.session()).block('ALTER TABLE orders ADD note text');
      return { a, b, c: await (await stage.session()).block('SELECT * FROM orders WHERE id = 5') };
    },
  },
];
