# A Network with nine Subnets, three levels deep.
apiVersion: ipam.example.com/v1alpha1
kind: Network
metadata: {name: lab}
---
apiVersion: ipam.example.com/v1alpha1
kind: Subnet
metadata: {name: root}
spec: {networkName: lab, cidr: 100.64.0.0/16}
---
apiVersion: ipam.example.com/v1alpha1
kind: Subnet
metadata: {name: zone-a}
spec: {networkName: lab, parentSubnetName: root, capacity: 512}
---
apiVersion: ipam.example.com/v1alpha1
kind: Subnet
metadata: {name: zone-b}
spec: {networkName: lab, parentSubnetName: root, capacity: 512}
---
apiVersion: ipam.example.com/v1alpha1
kind: Subnet
metadata: {name: zone-c}
spec: {networkName: lab, parentSubnetName: root, capacity: 512}
---
apiVersion: ipam.example.com/v1alpha1
kind: Subnet
metadata: {name: rack-a1}
spec: {networkName: lab, parentSubnetName: zone-a, capacity: 4}
---
apiVersion: ipam.example.com/v1alpha1
kind: Subnet
metadata: {name: rack-a2}
spec: {networkName: lab, parentSubnetName: zone-a, capacity: 4}
---
apiVersion: ipam.example.com/v1alpha1
kind: Subnet
metadata: {name: rack-a3}
spec: {networkName: lab, parentSubnetName: zone-a, capacity: 4}
---
apiVersion: ipam.example.com/v1alpha1
kind: Subnet
metadata: {name: rack-b1}
spec: {networkName: lab, parentSubnetName: zone-b, capacity: 4}
---
apiVersion: ipam.example.com/v1alpha1
kind: Subnet
metadata: {name: rack-c1}
spec: {networkName: lab, parentSubnetName: zone-c, capacity: 4}
