"""PSPNet and ICNet. Their other layers are DeepLab's."""
