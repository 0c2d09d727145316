// Command migrate applies the migrations in a directory with goose or golang-migrate.
// Their own commands would bring in a driver for every database.
package main

import (
	"database/sql"
	"log"
	"os"

	"github.com/golang-migrate/migrate/v4"
	"github.com/golang-migrate/migrate/v4/database/pgx/v5"
	_ "github.com/golang-migrate/migrate/v4/source/file"
	"github.com/pressly/goose/v3"
)

func main() {
	if err := up(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func up(tool, dir string) error {
	db, err := sql.Open("pgx/v5", os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	if tool == "goose" {
		return goose.Up(db, dir)
	}
	driver, err := pgx.WithInstance(db, &pgx.Config{})
	if err != nil {
		return err
	}
	migrations, err := migrate.NewWithDatabaseInstance("file://"+dir, "postgres", driver)
	if err != nil {
		return err
	}
	return migrations.Up()
}
