package fault

import (
	"strconv"
	"strings"
)

// Suggest returns the remedy for a name that is not among the known ones.
func Suggest(name string, known []string) string {
	if nearest, ok := Nearest(name, known); ok {
		return "did you mean " + strconv.Quote(nearest) + "?"
	}
	const maxListed = 8
	if len(known) == 0 || len(known) > maxListed {
		return "check its spelling and where it stands"
	}
	return "use one of " + strings.Join(known, ", ")
}

// Nearest returns the known name that name is most likely a slip for.
func Nearest(name string, known []string) (nearest string, ok bool) {
	name = strings.ToLower(shorten(name, maxNameRunes))
	best := len(name)/3 + 2
	for _, candidate := range known {
		if d := editDistance(name, strings.ToLower(candidate)); d < best && d < len(candidate) {
			best, nearest, ok = d, candidate, true
		}
	}
	return nearest, ok
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			substitution := diagonal
			if a[i] != b[j] {
				substitution++
			}
			diagonal, row[j+1] = row[j+1], min(substitution, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
