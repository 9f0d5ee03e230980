//! Services, slices and the Node, from an API server or a folder of manifests.
