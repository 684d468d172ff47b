package envorder

// Digest stands for a text. Those of two texts join to that of both, so values
// can be compared although references may double their length at each step.
type Digest struct{ sum, scale uint64 }

// prime is the largest below 2^32, so that no product overflows.
const prime = 1<<32 - 5

func (d Digest) then(next Digest) Digest {
	return Digest{(d.sum*next.scale + next.sum) % prime, d.scale * next.scale % prime}
}

func (d Digest) thenText(text string) Digest {
	for i := range len(text) {
		d = d.then(Digest{uint64(text[i]), 65599})
	}
	return d
}

// Expand returns the value that the kubelet gives each variable once vars are sorted.
func Expand(vars []Var) map[string]Digest {
	values := make(map[string]Digest, len(vars))
	for _, i := range Sort(vars) {
		value, text := Digest{scale: 1}, vars[i].Value
		for name, rest, ok := NextReference(text); ok; name, rest, ok = NextReference(text) {
			written := text[:len(text)-len(rest)]
			if known, defined := values[name]; defined {
				value = value.thenText(written[:len(written)-len(name)-len("$()")]).then(known)
			} else {
				value = value.thenText(written)
			}
			text = rest
		}
		values[vars[i].Name] = value.thenText(text)
	}
	return values
}
