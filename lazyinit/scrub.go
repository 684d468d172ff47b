package lazyinit

import (
	"fmt"
	"slices"

	"github.com/safereconcile/safereconcile/internal/text"
	"github.com/safereconcile/safereconcile/lazyinit/internal/secret"
)

const (
	redacted = secret.Redacted
	// With the fixed words, these keep an error within an Event's 1 KiB.
	maxSubjectBytes = 200
	maxCauseBytes   = 700
)

// scrub returns err's text as one bounded line without the given credentials.
func scrub(err error, secrets []Credentials) string {
	// The name of a missing key is the point of that error, and holds no value.
	keep := keyErrors(err)
	hidden := hide(fmt.Sprint(errorText{err}), secrets, keep)
	line := text.OneLine(hidden, maxCauseBytes)
	if line != hidden {
		// Closing the gaps may have put a secret together that was wrapped.
		line = text.OneLine(hide(line, secrets, keep), maxCauseBytes)
	}
	return line
}

func hide(message string, secrets []Credentials, keep []string) string {
	var all []*secret.Spellings
	for _, creds := range secrets {
		if !creds.isZero() && !slices.Contains(all, creds.spellings()) {
			all = append(all, creds.spellings())
		}
	}
	return secret.Hide(message, maxCauseBytes, all, keep)
}

// keyErrors returns the texts of all, since a builder may join one for each key.
func keyErrors(err error) (found []string) {
	switch err := err.(type) {
	case *keyError:
		return []string{err.Error()}
	case interface{ Unwrap() error }:
		return keyErrors(err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, part := range err.Unwrap() {
			found = append(found, keyErrors(part)...)
		}
	}
	return found
}

// errorText has fmt call Error, since fmt survives a panic in it.
type errorText struct{ error }
