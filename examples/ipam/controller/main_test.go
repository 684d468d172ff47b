package controller

import (
	"flag"
	"log"
	"os"
	"testing"
)

func TestMain(m *testing.M) {
	// A fixed seed by default; -rapid.seed still overrides it.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		log.Fatal(err)
	}
	os.Exit(m.Run())
}
