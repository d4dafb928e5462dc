import { testEveryWait } from '../../support/mariadb-waits.js';

testEveryWait('the plugin');
