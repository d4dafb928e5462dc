import { testEveryWait } from '../../support/mariadb-waits.js';

testEveryWait('default settings');
