CREATE TABLE products (name TEXT); INSERT INTO products VALUES ('tea');
